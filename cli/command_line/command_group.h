#pragma once

#include <CLI/CLI.hpp>

#include "cli/client_commands.h"
#include "cli/node_command.h"
#include "cli/planned_job.h"
#include "cli/run_commands.h"

namespace weft {

// Subcommands of `weft`, and the values of their options. It must last until the command line has been parsed, which
// is what runs them. This base has the options that several groups take.
class CommandGroup {
 public:
  explicit CommandGroup(CLI::App& app) : app_(app) {}
  virtual ~CommandGroup() = default;

 protected:
  // Listening beyond this host is asked for by name.
  static Endpoint usual_listener() { return {"127.0.0.1", kUsualPort}; }

  CLI::App& add(const char* name, const char* description, const std::string& example, std::function<void()> action);
  void add_job_options(CLI::App& command, bool data_is_here);
  void add_table_options(CLI::App& command);
  void add_threads_option(CLI::App& command, const char* description);
  void add_compute_options(CLI::App& command);
  void add_secret_option(CLI::App& command);
  void add_plain_tensors_flag(CLI::App& command);
  Secret secret() const;
  static void add_page_options(CLI::App& command, PageOptions& options);

  JobOptions job_;
  NodeOptions node_;
  NewInput input_;
  bool json_ = false;

 private:
  CLI::App& app_;
  std::filesystem::path secret_file_;
};

std::unique_ptr<CommandGroup> add_training_commands(CLI::App& app);
std::unique_ptr<CommandGroup> add_model_commands(CLI::App& app);
std::unique_ptr<CommandGroup> add_cluster_commands(CLI::App& app);

}  // namespace weft
