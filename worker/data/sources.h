#pragma once

#include "worker/data/dataset.h"

namespace weft {

// Every sample of one of the job's sources, whose files are added to `shape`. `split` is "train" or "test".
// Throws a FieldError for whatever is wrong in the source or in its files.
Dataset read_source(const proto::Job& job, const proto::Source& source, const std::string& split, const FindFile& find,
                    plan::DataShape& shape);

}  // namespace weft
