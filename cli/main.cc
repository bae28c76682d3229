#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/local_cluster.h"
#include "cli/plan_command.h"
#include "cli/train_command.h"
#include "common/text.h"

namespace weft {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitBadInput = 2;

void add_job_options(CLI::App& command, JobOptions& job, bool& json) {
  command.add_option("JOB", job.job, "Protobuf text, or binary (.pb) or JSON (.json)")->required()->type_name("FILE");
  command.add_option("--workers", job.workers, "Overrides the job's workers (default 1)")->type_name("N");
  command.add_option("--servers", job.servers, "Overrides the job's parameter servers (default 0)")->type_name("M");
  command.add_option("--threads", job.threads, "Compute threads for each worker (default: cores / workers)")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("T");
  command.add_option("--set", job.settings, "Merges protobuf text into the job; repeatable")
      ->allow_extra_args(false)
      ->type_name("TEXT");
  command.add_option("--data", job.data, "Where relative data paths start (default: the job file's folder)")
      ->type_name("DIR");
  command.add_option("--init", job.init, "Starting weights, as safetensors")->type_name("FILE");
  command.add_flag("--json", json, "Prints the result as JSON");
}

void print_result(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw RunError("cannot write to standard output: {}", describe_errno(errno));
  }
}

// `weft node ...` is how --processes starts its children, and is not for users.
void add_node_command(CLI::App& app, NodeOptions& node) {
  CLI::App& command = *app.add_subcommand("node")->group("");
  command.add_option_function<std::string>("role", [&](const std::string& role) { node.is_server = role == "server"; });
  command.add_option("rank", node.rank);
  command.add_option("sockets", node.sockets);
  command.add_option("coordinator", node.coordinator);
  command.add_option("data", node.data);
  command.add_option("parent", node.parent)->required();
  command.callback([&] { run_child_node(node); });
}

int run(int argc, char** argv) {
  CLI::App app("Weft trains neural networks on one machine or many.", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.require_subcommand(0, 1);
  JobOptions job;
  TrainOptions training;
  NodeOptions node;

  CLI::App& train_command = *app.add_subcommand("train", "Trains a job on this host");
  train_command.add_option("--out", training.out, "A folder for the model and the metrics")
      ->required()
      ->type_name("DIR");
  add_job_options(train_command, job, training.json);
  train_command.add_flag("--processes", training.processes, "Runs each node as a process, and not as a thread");
  train_command.footer("Example: weft train bench/jobs/mlp.pbtxt --out runs/mlp --workers 2 --set 'steps: 100'");
  train_command.callback([&] {
    PlannedJob planned(job);
    print_result(train(planned, training));
  });

  CLI::App& plan_command = *app.add_subcommand("plan", "Checks a job, and shows who would hold and send what");
  add_job_options(plan_command, job, training.json);
  plan_command.footer("Example: weft plan bench/jobs/mlp.pbtxt --workers 2 --servers 1");
  plan_command.callback([&] {
    const PlannedJob planned(job);
    print_result(training.json ? plan_as_json(planned) : describe_plan(planned));
  });
  add_node_command(app, node);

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
  try {
    return weft::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return dynamic_cast<const weft::InputError*>(&error) != nullptr ? weft::kExitBadInput : weft::kExitFailure;
  }
}
