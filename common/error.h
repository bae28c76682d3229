#pragma once

#include <fmt/format.h>

#include <optional>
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

// The input was fine but the run cannot go on: a full disk, a loss that is NaN. Weft's own faults are std::logic_error.
class RunError : public std::runtime_error {
 public:
  template <class... Args>
  explicit RunError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A node or a connection was lost. The job can go on from its last checkpoint.
class LinkError : public RunError {
 public:
  // The suspect is a node's number in the job.
  explicit LinkError(const std::string& message, std::optional<int> suspect = std::nullopt)
      : RunError("{}", message), suspect_(suspect) {}

  std::optional<int> suspect() const { return suspect_; }

 private:
  std::optional<int> suspect_;
};

}  // namespace weft
