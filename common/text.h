#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// `; did you mean "units"?` if a candidate is close to `given`, and otherwise nothing.
std::string suggestion(std::string_view given, const std::vector<std::string>& candidates);

// "1.5 MB", in powers of 1000.
std::string format_bytes(uint64_t bytes);

// "21.3 ms", "1.25 s".
std::string format_seconds(double seconds);

// Of workers' numbers: "0, 1", or "0 to 7, 9".
std::string format_ranks(const std::vector<int>& ranks);

// "1 worker", "2 workers".
std::string count_of(int64_t count, std::string_view noun);

// The system's words for an errno value.
std::string describe_errno(int error);

}  // namespace weft
