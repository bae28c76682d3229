#pragma once

#include <map>

#include "common/storage/file.h"
#include "common/tensor/shape.h"
#include "worker/data/csv/cells.h"

namespace weft::csv {

// Of a cell's bytes, in a message.
constexpr size_t kMostQuoted = 60;

// How a file is written. What is empty is found out.
struct Dialect {
  std::string delimiter, decimal, encoding;
  bool header = true;
};

// What a sample of a column's cells shows.
struct Impression {
  int64_t cells = 0, missing = 0, numbers = 0, dates = 0, distinct = 0;
  // Of the numbers.
  bool whole = true, rising = true, from_0_to_1 = true;

  bool is_numeric() const { return numbers > 0 && 2 * numbers >= cells - missing; }
  bool is_dates() const { return 2 * dates > cells - missing; }
};

// A mapped table: its columns' names, and where its rows are. Every error is an InputError that names the file and, if
// it can, the row and the column. Rows count from 0 after the header here, but in messages as a spreadsheet shows them.
class CsvFile {
 public:
  // The header is the row near the top that has most of the `expected` names.
  CsvFile(const std::filesystem::path& path, const Dialect& dialect, const std::vector<std::string>& expected);

  const std::string& name() const { return name_; }
  // A column without a name has an empty one.
  const std::vector<std::string>& columns() const { return columns_; }
  bool header_looks_like_data() const;
  // By its exact name, or else in any letter case.
  int find(const std::string& column) const;

  int64_t rows() const { return rows_; }
  size_t bytes() const { return bytes_.view.size(); }
  // Its rows from this one on, for take().
  std::string_view from(int64_t row) const;
  // Splits and removes the first of them. It then has a cell for each column, or more.
  void take(std::string_view& rest, Cells& cells) const;
  Cells cells_of(int64_t row) const;
  void prefetch(int64_t row) const;

  Impression impression_of(int column) const;
  // Looks at the numeric columns, unless the dialect says.
  void settle_decimal(const std::vector<int>& columns);
  // Zero if the file does not show.
  char decimal() const { return decimal_; }
  // NaN for a missing one.
  double number(const Cells& cells, int column) const;

  // `cell` points into the file.
  [[noreturn]] void refuse(std::string_view cell, std::optional<int> column, const std::string& why) const;
  int64_t row_number(std::string_view cell) const;

 private:
  void find_header(const Dialect& dialect, const std::vector<std::string>& expected);
  void index_rows();
  void draw_sample();
  void check(RowFault fault, std::string_view row) const;

  std::string name_;
  Bytes bytes_;
  char delimiter_ = ',', decimal_ = 0;
  std::vector<std::string> columns_;
  // By the normal form of their names.
  std::map<std::string, std::vector<int>> places_;
  // From the first row after the header.
  std::string_view body_;
  int64_t rows_ = 0;
  // Of every stride_-th row, so that the index stays small.
  std::vector<const char*> starts_;
  int64_t stride_ = 1;
  std::vector<Cells> sample_;
};

}  // namespace weft::csv
