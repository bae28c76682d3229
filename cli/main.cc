#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "cli/command_line/command_group.h"

namespace weft {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitBadInput = 2;

int run(int argc, char** argv) {
  CLI::App app("Weft trains neural networks on one machine or many.", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.require_subcommand(0, 1);
  const std::array groups{add_training_commands(app), add_model_commands(app), add_cluster_commands(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return kExitBadInput;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  // A closed pipe or a file size limit should be an error from the write, not the end of the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Each peer takes about ten descriptors, and the usual soft limit is 1024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  try {
    return weft::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const weft::InputError*>(&error) != nullptr ? weft::kExitBadInput : weft::kExitFailure;
  }
}
