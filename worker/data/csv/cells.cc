#include "worker/data/csv/cells.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fast_float/fast_float.h>
#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>

namespace weft::csv {
namespace {

bool is_line_end(char c) { return c == '\n' || c == '\r'; }
bool is_space(char c, char delimiter) { return c == ' ' || (c == '\t' && delimiter != '\t'); }

// The first delimiter or line end, looking at eight bytes at a time.
const char* end_of_cell(const char* at, const char* end, char delimiter) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kOnes = 0x0101010101010101;
  for (uint64_t word = 0; end - at >= 8; at += 8) {
    std::memcpy(&word, at, 8);
    // Its lowest bit that is set lies in the first byte that equals c.
    const auto marks = [&](unsigned char c) {
      return ((word ^ kOnes * c) - kOnes) & ~(word ^ kOnes * c) & kOnes << 7U;
    };
    if (const uint64_t found = marks(delimiter) | marks('\n') | marks('\r')) return at + std::countr_zero(found) / 8;
  }
  while (at < end && *at != delimiter && !is_line_end(*at)) ++at;
  return at;
}

const char* closing_quote(const char* at, const char* end) {
  for (at = std::find(at, end, '"'); end - at > 1 && at[1] == '"';) at = std::find(at + 2, end, '"');
  return at;
}

template <class Take>
RowFault split(std::string_view& text, char delimiter, const Take& take) {
  const char* at = text.data();
  const char* const end = at + text.size();
  for (;; ++at) {
    while (at < end && is_space(*at, delimiter)) ++at;
    const char* first = at;
    const char* last = nullptr;
    if (at < end && *at == '"') {
      last = closing_quote(++first, end);
      if (last == end) return take({}), RowFault::kOpenQuote;
      for (at = last + 1; at < end && *at != delimiter && is_space(*at, delimiter);) ++at;
      if (at < end && *at != delimiter && !is_line_end(*at)) return take({}), RowFault::kTextAfterQuote;
      while (first < last && *first == ' ') ++first;
    } else {
      last = at = end_of_cell(at, end, delimiter);
    }
    while (last > first && is_space(last[-1], delimiter)) --last;
    take({first, last});
    if (at == end || *at != delimiter) break;
  }
  text = {at, end};
  return RowFault::kNone;
}

bool is_digits(std::string_view text) { return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit); }

// "1,234,567" without its marks; but neither "0,123" nor "12,34".
std::optional<std::string> without_groups(std::string_view whole, char decimal) {
  const size_t mark = whole.find_first_of(decimal == '.' ? ", '" : ". '");
  if (mark == std::string_view::npos) return std::string(whole);
  std::string digits;
  for (const std::string_view group : absl::StrSplit(whole, whole[mark])) {
    if (!is_digits(group) || (digits.empty() ? group.size() > 3 || group[0] == '0' : group.size() != 3))
      return std::nullopt;
    digits += group;
  }
  return digits;
}

}  // namespace

RowFault take_row(std::string_view& text, char delimiter, Cells& cells) {
  cells.clear();
  return split(text, delimiter, [&](std::string_view cell) { cells.emplace_back(cell.data(), cell.size()); });
}

RowFault skip_row(std::string_view& text, char delimiter) {
  // A stretch at a time, since a file may have no "\n" at all.
  constexpr size_t kStretch = 1024;
  for (std::string_view rest = text;;) {
    std::string_view line = rest.substr(0, kStretch);
    line = line.substr(0, line.find('\n'));
    line = line.substr(0, line.find('\r'));
    if (const size_t quote = line.find('"'); quote != std::string_view::npos) {
      text.remove_prefix(text.rfind(delimiter, &line[quote] - text.data()) + 1);
      return split(text, delimiter, [](std::string_view) {});
    }
    rest.remove_prefix(line.size());
    if (line.size() == kStretch) continue;
    text = rest;
    return RowFault::kNone;
  }
}

void skip_blank_rows(std::string_view& text, char delimiter) {
  size_t row = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (is_line_end(text[at])) {
      row = at + 1;
    } else if (text[at] == '"' && text.substr(at + 1).starts_with('"')) {
      ++at;
    } else if (text[at] != delimiter && !is_space(text[at], delimiter)) {
      return text.remove_prefix(row);
    }
  }
  text.remove_prefix(text.size());
}

std::string text_of(std::string_view cell) {
  return absl::StrContains(cell, '"') ? absl::StrReplaceAll(cell, {{R"("")", R"(")"}}) : std::string(cell);
}

std::optional<std::string> normal_form(std::string_view text, bool keep_case) {
  if (std::ranges::all_of(text, absl::ascii_isprint))
    return keep_case ? std::string(text) : absl::AsciiStrToLower(text);
  // NOLINTNEXTLINE(bugprone-suspicious-enum-usage): they are flags
  const int options = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE | UTF8PROC_STRIPCC |
                      (keep_case ? 0 : UTF8PROC_CASEFOLD);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                             &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace({reinterpret_cast<const char*>(mapped), static_cast<size_t>(size)}));
}

bool parse_plain_number(std::string_view cell, char decimal, double& value) {
  using fast_float::chars_format;
  const fast_float::parse_options options(
      chars_format::general | chars_format::no_infnan | chars_format::allow_leading_plus, decimal);
  const char* const begin = cell.data();
  const char* const end = begin + cell.size();
  const auto [rest, error] = fast_float::from_chars_advanced(begin, end, value, options);
  // A number that is too small is out of range too, and becomes zero.
  return rest == end && error != std::errc::invalid_argument && std::isfinite(value);
}

std::optional<double> parse_number(std::string_view cell, char decimal) {
  double value = 0;
  if (parse_plain_number(cell, decimal, value)) return value;
  constexpr size_t kLongest = 100;
  if (cell.size() > kLongest) return std::nullopt;
  const std::string plain = absl::StrReplaceAll(normal_form(cell).value_or(""), {{"\u2212", "-"}, {"\u2019", "'"}});
  std::string_view text = plain;
  const auto consume = [&](std::string_view mark) {
    const bool found = absl::ConsumePrefix(&text, mark) || absl::ConsumeSuffix(&text, mark);
    text = absl::StripAsciiWhitespace(text);
    return found;
  };
  const auto consume_minus = [&] {
    return text.starts_with('(') && text.ends_with(')') ? consume("(") && consume(")") : consume("-");
  };
  bool negative = consume_minus();
  if (std::ranges::any_of(std::array{"$", "\u20AC", "\u00A3", "\u00A5"}, consume))
    negative = negative || consume_minus();
  const bool per_cent = consume("%");
  const size_t point = std::min(text.find(decimal), text.size());
  const std::optional<std::string> whole = without_groups(text.substr(0, point), decimal);
  if (!whole || text.starts_with('-') || !parse_plain_number(*whole + std::string(text.substr(point)), decimal, value))
    return std::nullopt;
  return (negative ? -value : value) / (per_cent ? 100 : 1);
}

bool is_missing(std::string_view cell) {
  if (cell.size() > 4) return false;

  return std::ranges::any_of(std::array{"", "NA", "N/A", "#N/A", "NaN", "null", "?"},
                             [&](const char* mark) { return absl::EqualsIgnoreCase(cell, mark); });
}

bool is_date(std::string_view cell) {
  const std::vector<std::string_view> parts = absl::StrSplit(cell, absl::ByAnyChar("-/.,T "), absl::SkipEmpty());
  if (parts.size() < 3) return false;
  const auto is_year = [](std::string_view part) {
    return part.size() == 4 && is_digits(part) && (part.starts_with("19") || part.starts_with("20"));
  };
  const auto is_day = [](std::string_view part) { return part.size() <= 2 && is_digits(part); };
  const auto is_month = [&](std::string_view part) {
    return is_day(part) || (part.size() >= 3 && absl::StrContains(" jan feb mar apr may jun jul aug sep oct nov dec",
                                                                  " " + absl::AsciiStrToLower(part.substr(0, 3))));
  };
  const auto is_day_and_month = [&](size_t at) {
    return (is_day(parts[at]) && is_month(parts[at + 1])) || (is_month(parts[at]) && is_day(parts[at + 1]));
  };
  return (is_year(parts[0]) && is_day_and_month(1)) ||
         (is_day_and_month(0) && (is_year(parts[2]) || (is_day(parts[2]) && absl::StrContains(cell, '/'))));
}

std::optional<std::array<int, 3>> year_first_date(std::string_view cell) {
  const std::vector<std::string_view> parts = absl::StrSplit(cell, absl::ByAnyChar("-/T "));
  std::array<int, 3> date{};
  if (!is_date(cell) || parts.size() < date.size() || parts[0].size() != 4) return std::nullopt;
  for (size_t at = 0; at < date.size(); ++at) {
    if (!absl::SimpleAtoi(parts[at], &date[at])) return std::nullopt;
  }
  return date;
}

}  // namespace weft::csv
