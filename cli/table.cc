#include "cli/table.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

namespace weft {

std::string render(const Table& table) {
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size() && row.size() > 1; ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    text += fmt::format("{}\n", absl::StripTrailingAsciiWhitespace(line));
  }
  return text;
}

}  // namespace weft
