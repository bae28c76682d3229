#include "worker/data/csv/csv_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/ranges.h>
#include <iconv.h>

#include <cmath>
#include <map>
#include <set>
#include <unordered_set>

#include "common/error.h"
#include "common/storage/spool.h"
#include "common/text.h"

namespace weft::csv {
namespace {

constexpr size_t kRowsToFindHeader = 100;
constexpr size_t kBytesToFindHeader = 16'000'000;
constexpr size_t kMostColumns = 100'000;
constexpr int64_t kSampledRows = 1000;
constexpr int64_t kSampledCells = 1'000'000;
constexpr int64_t kBytesBetweenStarts = 1024;

Bytes as_utf8(const Bytes& file, const std::string& name, const std::string& encoding) {
  auto* const opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw InputError(R"(the encoding {:?} is unknown; give one such as "windows-1252" or "shift_jis")", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  char* from = const_cast<char*>(file.text().data());
  Spool copy;
  std::array<char, 65536> block{};
  for (size_t left = file.view.size(); left > 0;) {
    char* to = block.data();
    size_t room = block.size();
    if (iconv(opened, &from, &left, &to, &room) == static_cast<size_t>(-1) && errno != E2BIG)
      throw InputError("{} is not {}: byte {} does not decode", name, encoding, file.view.size() - left);
    copy.append({block.data(), to});
  }
  return std::move(copy).finish();
}

Bytes open_text(const std::filesystem::path& path, const std::string& encoding) {
  const Bytes file = map_file(path);
  const std::string_view text = file.text();
  if (text.starts_with("PK\3\4") || text.starts_with("\xD0\xCF\x11\xE0"))
    throw InputError("{} is a workbook or a zip archive; save the table as CSV", path.string());
  if (text.starts_with("\x1F\x8B")) throw InputError("{} is gzipped; unpack it first", path.string());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return as_utf8(file, path, "UTF-16");
  return encoding.empty() || text != without_byte_order_mark(text) ? file : as_utf8(file, path, encoding);
}

// How the top of a file reads with one delimiter.
struct Reading {
  char delimiter;
  Cells header;
  std::string_view after_header;
  // The expected names in the header; and the rows of the usual width, if that is above one.
  std::pair<int64_t, int64_t> merit;
};

Reading read_top(std::string_view text, char delimiter, const std::set<std::string>& expected) {
  Reading best{delimiter};
  text = text.substr(0, kBytesToFindHeader);
  // A title has fewer cells than a header, whose first may be empty.
  std::pair<int64_t, int64_t> best_fit{-1, -1};
  std::map<size_t, int64_t> widths;
  Cells cells;
  for (size_t row = 0; row < kRowsToFindHeader; ++row) {
    skip_blank_rows(text, delimiter);
    if (text.empty() || take_row(text, delimiter, cells) != RowFault::kNone) break;
    ++widths[cells.size()];
    std::set<std::string> found;
    for (const std::string_view cell : expected.empty() ? Cells() : cells) {
      if (const std::string name = normal_form(text_of(cell)).value_or(""); expected.contains(name)) found.insert(name);
    }
    const std::pair<int64_t, int64_t> fit{found.size(),
                                          std::ssize(cells) - 1 - std::count(cells.begin() + 1, cells.end(), "")};
    // A row that is only a little fuller than an earlier one is data, under a header with a gap; and so is one with
    // numbers, even if it holds an expected name.
    const bool is_much_fuller = fit.second > 2 * best_fit.second;
    const auto is_number = [](std::string_view cell) { return parse_number(cell, '.').has_value(); };
    if (is_much_fuller ? fit.first < best_fit.first
                       : fit.first <= best_fit.first || std::ranges::any_of(cells, is_number))
      continue;
    best_fit = fit;
    best = {delimiter, cells, text, {fit.first, 0}};
  }
  for (const auto& [width, count] : widths) best.merit.second = std::max(best.merit.second, width > 1 ? count : 0);
  return best;
}

}  // namespace

CsvFile::CsvFile(const std::filesystem::path& path, const Dialect& dialect, const std::vector<std::string>& expected)
    : name_(path), bytes_(open_text(path, dialect.encoding)) {
  if (dialect.delimiter.size() > 1 || dialect.delimiter.find_first_of("\"\r\n") == 0)
    throw InputError(R"(the delimiter is {:?}, but must be one character, such as ";" or "\t")", dialect.delimiter);
  if (!dialect.decimal.empty() && dialect.decimal != "." && dialect.decimal != ",")
    throw InputError(R"(decimal is {:?}, but must be "." or ",")", dialect.decimal);
  decimal_ = dialect.decimal[0];
  find_header(dialect, expected);
  index_rows();
  draw_sample();
}

void CsvFile::find_header(const Dialect& dialect, const std::vector<std::string>& expected) {
  std::string_view text = without_byte_order_mark(bytes_.text());
  // Commas come last, since they may also be decimal marks.
  std::string delimiters = dialect.delimiter.empty() ? "|;\t," : dialect.delimiter;
  if (constexpr std::string_view kExcelHint = "sep="; text.starts_with(kExcelHint) && text.find_first_of("\r\n") == 5) {
    delimiters = text[kExcelHint.size()];
    text.remove_prefix(kExcelHint.size() + 1);
  }
  std::set<std::string> names;
  for (const std::string& name : expected) {
    if (dialect.header) names.insert(normal_form(name).value_or(name));
  }
  Reading best = read_top(text, delimiters.back(), names);
  for (const char delimiter : delimiters.substr(0, delimiters.size() - 1)) {
    const Reading other = read_top(text, delimiter, names);
    if (other.merit > best.merit || (other.merit == best.merit && other.merit.second > 0)) best = other;
  }
  delimiter_ = best.delimiter;
  skip_blank_rows(text, delimiter_);
  if (std::string_view rest = text; best.header.empty()) {
    check(skip_row(rest, delimiter_), text);
    throw InputError("{} has no rows of data in its first {}", name_, format_bytes(kBytesToFindHeader));
  }
  while (dialect.header && !best.header.empty() && best.header.back().empty()) best.header.pop_back();
  if (best.header.size() > kMostColumns) throw InputError("{} has more than {} columns", name_, kMostColumns);
  for (const std::string_view cell : best.header)
    columns_.push_back(dialect.header ? text_of(cell) : std::to_string(columns_.size() + 1));
  for (int place = 0; place < std::ssize(columns_); ++place)
    places_[normal_form(columns_[place]).value_or(columns_[place])].push_back(place);
  body_ = dialect.header ? std::string_view(best.after_header.begin(), text.end()) : text;
}

void CsvFile::index_rows() {
  std::string_view rest = body_;
  for (skip_blank_rows(rest, delimiter_); !rest.empty(); skip_blank_rows(rest, delimiter_), ++rows_) {
    const std::string_view row = rest;
    check(skip_row(rest, delimiter_), row);
    if (rows_ == 0) stride_ = std::clamp<int64_t>(kBytesBetweenStarts / (rest.data() - row.data() + 1), 1, 32);
    if (rows_ % stride_ == 0) starts_.push_back(row.data());
  }
  if (rows_ == 0 || columns_.empty()) throw InputError("{} has no rows of data", name_);
}

// Spread over the whole file, since one that is sorted may begin with rows that are all alike.
void CsvFile::draw_sample() {
  const int64_t count = std::min({rows_, kSampledRows, kSampledCells / std::ssize(columns_)});
  for (int64_t i = 0; i < count; ++i) prefetch(i * rows_ / count);
  for (int64_t i = 0; i < count; ++i) sample_.push_back(cells_of(i * rows_ / count));
  const std::string_view last = cells_of(rows_ - 1).front();
  const auto is_last = [&](const Cells& cells) { return cells.front() == last && cells.front().data() != last.data(); };
  const std::string word = absl::AsciiStrToLower(last);
  if (std::ranges::contains(std::array{"total", "totals", "total:", "sum", "grand total"}, word) && rows_ > 1 &&
      std::ranges::none_of(sample_, is_last)) {
    refuse(last, 0, fmt::format("{:?} marks a row of totals, which is no sample; delete that row", last));
  }
}

void CsvFile::check(RowFault fault, std::string_view row) const {
  if (fault == RowFault::kNone) return;
  Cells cells;
  std::string_view rest = row;
  take_row(rest, delimiter_, cells);
  refuse(row, cells.size() - 1,
         fault == RowFault::kOpenQuote
             ? "a quote opens the cell and is never closed"
             : "text follows the cell's closing quote; inside quotes, a quote is written twice");
}

bool CsvFile::header_looks_like_data() const {
  // Years or pixels may be names.
  std::vector<double> numbers;
  for (const std::string& column : columns_) {
    if (const auto value = parse_number(column, absl::StrContains(column, ',') ? ',' : '.')) numbers.push_back(*value);
  }
  const auto is_gap = [](double a, double b) { return b != a + 1; };
  return numbers.size() == 1 || std::ranges::adjacent_find(numbers, is_gap) != numbers.end();
}

int CsvFile::find(const std::string& column) const {
  const std::string wanted = normal_form(absl::StripAsciiWhitespace(column)).value_or(column);
  if (const auto alike = places_.find(wanted); alike != places_.end() && !wanted.empty()) {
    std::vector<int> places = alike->second;
    if (places.size() > 1) std::erase_if(places, [&](int place) { return columns_[place] != column; });
    if (places.size() != 1) throw InputError("{} has two columns named {:?}; rename one", name_, column);
    return places.front();
  }
  constexpr size_t kMostListed = 12;
  const bool is_utf8 = std::ranges::all_of(columns_, [](const auto& name) { return normal_form(name).has_value(); });
  throw InputError("{} has no column {:?}, but {}{}{}", name_, column,
                   fmt::format("{:n}", std::span(columns_).first(std::min(columns_.size(), kMostListed))),
                   columns_.size() > kMostListed ? " and more" : "",
                   !is_utf8                   ? R"(; it is not UTF-8, so set its encoding, such as "windows-1252")"
                   : header_looks_like_data() ? "; if it has no header, set header: false and number the columns"
                                              : suggestion(column, columns_));
}

std::string_view CsvFile::from(int64_t row) const {
  std::string_view rest(starts_[row / stride_], body_.end());
  for (int64_t skipped = 0; skipped < row % stride_; ++skipped) {
    skip_row(rest, delimiter_);
    skip_blank_rows(rest, delimiter_);
  }
  return rest;
}

void CsvFile::take(std::string_view& rest, Cells& cells) const {
  const std::string_view row = rest;
  check(take_row(rest, delimiter_, cells), row);
  skip_blank_rows(rest, delimiter_);
  const auto is_empty = [](std::string_view cell) { return cell.empty(); };
  if (cells.size() >= columns_.size() && std::all_of(cells.begin() + std::ssize(columns_), cells.end(), is_empty))
    return;
  refuse(row, std::nullopt,
         fmt::format("it has {}, but the header has {}{}", count_of(std::ssize(cells), "cell"), columns_.size(),
                     cells.size() > columns_.size() ? fmt::format("; a cell that holds {:?} needs quotes", delimiter_)
                     : cells.size() == 1            ? "; delete any note that is no part of the table"
                                                    : ""));
}

Cells CsvFile::cells_of(int64_t row) const {
  Cells cells;
  std::string_view rest = from(row);
  take(rest, cells);
  return cells;
}

void CsvFile::prefetch(int64_t row) const {
  const size_t at = row / stride_;
  const char* end = at + 1 < starts_.size() ? starts_[at + 1] : body_.end();
  // A row's end is sought a stretch at a time.
  bytes_.prefetch(starts_[at] - bytes_.text().data(), end - starts_[at] + kBytesBetweenStarts);
}

Impression CsvFile::impression_of(int column) const {
  Impression seen{.cells = std::ssize(sample_)};
  std::unordered_set<std::string_view> distinct;
  double last = -INFINITY;
  int64_t missing_numbers = 0;
  for (const Cells& cells : sample_) {
    const std::string_view cell = cells[column];
    distinct.insert(cell);
    std::optional<double> number = parse_number(cell, decimal_ == ',' ? ',' : '.');
    if (!number) number = parse_number(cell, decimal_ == ',' ? '.' : ',');
    if (!number) {
      seen.missing += is_missing(cell) ? 1 : 0;
      missing_numbers += is_missing_number(cell) ? 1 : 0;
      seen.dates += is_date(cell) ? 1 : 0;
      continue;
    }
    ++seen.numbers;
    seen.whole = seen.whole && *number == std::trunc(*number);
    seen.rising = seen.rising && *number > std::exchange(last, *number);
    seen.from_0_to_1 = seen.from_0_to_1 && *number >= 0 && *number <= 1;
  }
  if (seen.numbers > 0) seen.missing = missing_numbers;
  seen.distinct = std::ssize(distinct);
  return seen;
}

void CsvFile::settle_decimal(const std::vector<int>& columns) {
  if (decimal_ != 0) return;
  int64_t points_over_commas = 0;
  for (const Cells& cells : sample_) {
    for (const int column : columns) {
      if (cells[column].find_first_of(".,") == std::string_view::npos) continue;
      points_over_commas += int{parse_number(cells[column], '.').has_value()};
      points_over_commas -= int{parse_number(cells[column], ',').has_value()};
    }
    // More would only cost time: a number with the other mark is refused when it is read.
    if (std::abs(points_over_commas) > 100) break;
  }
  if (points_over_commas != 0 || delimiter_ == ',') decimal_ = points_over_commas < 0 ? ',' : '.';
}

double CsvFile::number(const Cells& cells, int column) const {
  const std::string_view cell = cells[column];
  // With no mark settled, none is taken here.
  if (double value = 0; parse_plain_number(cell, decimal_ != 0 ? decimal_ : '\n', value)) return value;
  if (is_missing_number(cell)) return NAN;
  const std::optional<double> with_point = parse_number(cell, '.');
  const std::optional<double> with_comma = parse_number(cell, ',');
  if (decimal_ == 0 && with_point && with_comma && with_point != with_comma) {
    refuse(cell, column,
           fmt::format(R"({:?} may be {} or {}; set decimal to "." or ",")", cell, *with_point, *with_comma));
  }
  if (with_point && decimal_ != ',') return *with_point;
  if (with_comma && decimal_ != '.') return *with_comma;
  refuse(cell, column,
         with_point || with_comma
             ? fmt::format("{:?} is not a number with the decimal mark {:?}, which the file has", cell, decimal_)
             : fmt::format("{:?} is not a finite number; correct it, or make the column one of categories",
                           cell.substr(0, kMostQuoted)));
}

int64_t CsvFile::row_number(std::string_view cell) const {
  std::string_view rest = without_byte_order_mark(bytes_.text());
  for (int64_t number = 1;; ++number) {
    if (skip_row(rest, delimiter_) != RowFault::kNone || rest.empty() || rest.data() >= cell.data()) return number;
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
}

void CsvFile::refuse(std::string_view cell, std::optional<int> column, const std::string& why) const {
  std::string place = fmt::format("{}, row {}", name_, row_number(cell));
  if (column) {
    place += *column < std::ssize(columns_) && !columns_[*column].empty()
                 ? fmt::format(", column {:?}", columns_[*column])
                 : fmt::format(", column {}", *column + 1);
  }
  throw InputError("{}: {}", place, why);
}

}  // namespace weft::csv
