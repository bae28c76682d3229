#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>

namespace weft {

// `example` is what follows the command's name in the example that its help ends with.
inline CLI::App& add_command(CLI::App& program, const char* name, const char* description, const std::string& example,
                             std::function<void()> action) {
  return *program.add_subcommand(name, description)
              ->footer(fmt::format("Example: weft {} {}", name, example))
              ->callback(std::move(action));
}

}  // namespace weft
