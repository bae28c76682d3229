#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace weft {

// Something the user gave is wrong: the job, a data file, an option. The program exits with status 2.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The input was fine but the run cannot go on: a lost node, a full disk. Weft's own faults are std::logic_error.
class RunError : public std::runtime_error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace weft
