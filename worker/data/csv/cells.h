#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// From a table's text to cells, and from a cell to what it means.
//
// Rows are split here because shuffled streaming must parse any one row of a mapped file. The CSV readers on
// conda-forge, Arrow's and DuckDB's, cannot.
namespace weft::csv {

// Without their quotes or the spaces around them.
using Cells = std::vector<std::string_view>;

enum class RowFault : uint8_t { kNone, kOpenQuote, kTextAfterQuote };

// Splits the row at the front of `text` as RFC 4180 says, with any line end, and removes it. After a fault, the last
// cell is the faulty one.
RowFault take_row(std::string_view& text, char delimiter, Cells& cells);
// The same, faster, without the cells.
RowFault skip_row(std::string_view& text, char delimiter);
// Removes the rows at the front that have nothing in them.
void skip_blank_rows(std::string_view& text, char delimiter);

// With doubled quotes made single.
std::string text_of(std::string_view cell);

// What stays the same however a name was typed or stored: Unicode's NFKC form, perhaps without case. Nothing unless the
// text is UTF-8.
std::optional<std::string> normal_form(std::string_view text, bool keep_case = false);

// A finite number as programs and spreadsheets write it: perhaps with groups of thousands, a currency or per cent
// sign, or an accountant's minus.
std::optional<double> parse_number(std::string_view cell, char decimal);
// Only as programs write it, and so much faster.
bool parse_plain_number(std::string_view cell, char decimal, double& value);

// Empty, or a mark such as NA.
bool is_missing(std::string_view cell);
// With the marks that among text would be values.
inline bool is_missing_number(std::string_view cell) { return is_missing(cell) || cell == "-" || cell == "None"; }
bool is_date(std::string_view cell);
// The year, the month and the day of a date that is written in that order.
std::optional<std::array<int, 3>> year_first_date(std::string_view cell);

}  // namespace weft::csv
