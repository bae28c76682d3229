#pragma once

#include "worker/data/csv/csv_file.h"
#include "worker/data/csv/schema.h"
#include "worker/data/sources.h"

namespace weft::csv {

// A column with more becomes one-hot only if the job says so.
constexpr int64_t kUsualMostCategories = 1000;

Dialect dialect_of(const proto::CsvSource& config);

// Why a column of text is unlikely to be meant as categories, if it is.
std::optional<std::string> doubt_about(const Impression& column);

// Which columns make which fields, with nothing learned yet. Throws a FieldError for whatever is wrong.
Schema choose_columns(const proto::CsvSource& config, const CsvFile& file, LabelUse use);

}  // namespace weft::csv
