#pragma once

#include <string>
#include <vector>

namespace weft {

// The first row names the columns. A row of one cell is a note, which runs across them.
using Table = std::vector<std::vector<std::string>>;

std::string render(const Table& table);

}  // namespace weft
