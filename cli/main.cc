#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/client_commands.h"
#include "cli/devices_command.h"
#include "cli/export_command.h"
#include "cli/init_command.h"
#include "cli/node_command.h"
#include "cli/plan_command.h"
#include "cli/run_commands.h"
#include "cli/train_command.h"
#include "common/host.h"
#include "common/node/processor.h"

namespace weft {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitBadInput = 2;
// Listening beyond this host is asked for by name.
Endpoint usual_listener() { return {"127.0.0.1", kUsualPort}; }

// The `weft` command's options, and what each subcommand does with them.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "weft " WEFT_VERSION);
    app_.require_subcommand(0, 1);
    add_init();
    add_train();
    add_plan();
    add_eval();
    add_predict();
    add_generate();
    add_export();
    add_devices();
    add_cluster_commands();
    add_node_command("worker", "Joins a cluster, to hold layers", plan::Node::WORKER);
    add_node_command("server", "Joins a cluster, to hold and update weights", plan::Node::SERVER);
    add_client_commands();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kExitBadInput;
    }
    if (!app_.get_subcommands().empty()) return 0;
    fmt::print(stderr, "{}", app_.help());
    return kExitBadInput;
  }

 private:
  CLI::App& add(const char* name, const char* description, const std::string& example, std::function<void()> action) {
    return *app_.add_subcommand(name, description)
                ->footer(fmt::format("Example: weft {} {}", name, example))
                ->callback(std::move(action));
  }

  void add_init() {
    CLI::App& command = add("init", "Writes a job for a table, a folder of images or a text",
                            "houses.csv --label price --out houses.pbtxt", [this] {
                              init_.dialect = {input_.delimiter, input_.decimal, input_.encoding};
                              print_result(init_job(init_));
                            });
    command.add_option("DATA", init_.data, "A CSV file, a folder with a folder for each class, or a text file")
        ->required()
        ->type_name("");
    command.add_option("--out", init_.out, "The job file to write (default: standard output)")->type_name("FILE");
    command
        .add_option("--label", init_.label, "The column to predict (default: one named label or target, or the last)")
        ->type_name("COLUMN");
    add_table_options(command);
  }

  void add_train() {
    CLI::App& train_command =
        add("train", "Trains a job", "job.pbtxt --out runs/first --workers 2 --set 'steps: 100'", [this] {
          if (!node_.listen.empty()) {
            keep_freed_memory();
            training_.listen = {secret(), Endpoint::parse(node_.listen, usual_listener()), {}, node_.plain_tensors};
          }
          training_.threads = node_.threads;
          training_.device = node_.device;
          training_.json = json_;
          PlannedJob planned(job_);
          print_result(train(planned, training_));
        });
    train_command.add_option("--out", training_.out, "A folder for the model and the metrics")
        ->required()
        ->type_name("DIR");
    add_job_options(train_command, true);
    train_command.add_flag("--resume", training_.resume,
                           "Goes on from the newest whole checkpoint in DIR, if there is any");
    train_command.add_flag("--trace", training_.trace,
                           "Shows where a step's time goes, and saves a timeline for Perfetto");
    add_compute_options(train_command);
    CLI::Option* processes =
        train_command.add_flag("--processes", training_.processes, "Runs each node as a process, and not as a thread");
    train_command
        .add_option("--listen", node_.listen, "Be the coordinator and worker 0, and wait for the other nodes to join")
        ->excludes(processes)
        ->type_name("HOST:PORT");
    add_secret_option(train_command);
    add_plain_tensors_flag(train_command);
    add_page_options(train_command, training_.page);
  }

  void add_plan() {
    CLI::App& command = add("plan", "Checks a job, and shows who would hold and send what",
                            "job.pbtxt --cluster hosts.pbtxt --dot | dot -Tsvg >plan.svg", [this] {
                              planning_.json = json_;
                              print_result(show_plan(job_, planning_));
                            });
    add_job_options(command, true);
    command
        .add_option("--cluster", planning_.cluster, "Plans for the hosts that the file describes, and not for this one")
        ->excludes("--workers", "--servers")
        ->type_name("FILE");
    command.add_option("--out", planning_.out, "Also saves the plan, for --plan")->type_name("FILE");
    command.add_flag("--dot", planning_.dot, "Draws the plan for Graphviz")->excludes("--json");
  }

  void add_eval() {
    CLI::App& command =
        add("eval", "Measures a run on its test data, or on other data", "runs/first new.csv --weights best", [this] {
          const SavedRun run(run_);
          evaluating_.input = input_;
          print_result(evaluate(run, evaluating_, device_for(run)));
        });
    add_run_options(command);
    CLI::Option* input = add_input_options(command, "Labelled data of the run's kind (default: the job's test data)");
    command.add_option("--labels", input_.labels, "The labels of an npy or idx INPUT")->needs(input)->type_name("FILE");
    command
        .add_option("--data", evaluating_.data,
                    "Where the job's data paths start (default: where they did in training)")
        ->excludes(input)
        ->type_name("DIR");
    add_inference_options(command);
    command.add_flag("--json", evaluating_.json, "Prints the result as JSON");
  }

  void add_predict() {
    CLI::App& command =
        add("predict", "Applies a run to new data", "runs/first new.csv --keep id --out predictions.csv", [this] {
          const SavedRun run(run_);
          predicting_.input = input_;
          predict(run, predicting_, device_for(run));
        });
    add_run_options(command);
    add_input_options(command, "A file or folder of the kind that the run was trained on")->required();
    command.add_option("--out", predicting_.out, "A CSV or .npy file (default: CSV on standard output)")
        ->type_name("FILE");
    command.add_option("--layer", predicting_.layer, "Gives this layer's output instead")->type_name("NAME");
    command.add_option("--keep", predicting_.keep, "Copies a table's column into the CSV output; repeatable")
        ->allow_extra_args(false)
        ->type_name("COLUMN");
    add_inference_options(command);
  }

  void add_generate() {
    CLI::App& command = add("generate", "Writes text with a run that was trained on text",
                            "runs/first --prompt 'Once upon' --length 200", [this] {
                              const SavedRun run(run_);
                              generate(run, generating_, device_for(run), print_result);
                            });
    add_run_options(command);
    command.add_option("--prompt", generating_.prompt, "What it goes on from: text, or ids if it was trained on those")
        ->type_name("TEXT");
    command.add_option("--length", generating_.tokens, "Bytes or tokens to write")
        ->check(CLI::Range(0, 1 << 30).description(""))
        ->capture_default_str()
        ->type_name("N");
    command.add_option("--temperature", generating_.temperature, "0 always takes the likeliest; higher is more varied")
        ->check(CLI::Range(0.0, 1000.0).description(""))
        ->capture_default_str()
        ->type_name("T");
    command.add_option("--top-k", generating_.top_k, "Draws from only the K likeliest")
        ->check(CLI::Range(1, 1 << 30).description(""))
        ->type_name("K");
    command.add_option("--seed", generating_.seed, "The same seed gives the same text")
        ->capture_default_str()
        ->type_name("N");
    add_inference_options(command);
  }

  void add_export() {
    CLI::App& command = add("export", "Saves a run's net as ONNX", "runs/first --out model.onnx",
                            [this] { print_result(export_run(run_, export_)); });
    add_run_options(command);
    add_export_options(command, export_);
  }

  void add_devices() {
    add("devices", "Lists this host's CPU and GPUs, or says why CUDA cannot be used", "--json", [this] {
      print_result(list_devices(json_));
    }).add_flag("--json", json_, "Prints the result as JSON");
  }

  void add_cluster_commands() {
    CLI::App& keygen =
        add("keygen", "Writes a new cluster secret", "cluster.secret", [this] { write_new_secret(path_); });
    keygen.add_option("FILE", path_, "Must not exist yet")->required()->type_name("");

    CLI::App& coordinator =
        add("coordinator", "Keeps a lasting cluster's members, queue and history",
            "--listen 0.0.0.0:7070 --state weft-state --secret-file cluster.secret",
            [this] { run_coordinator({secret(), Endpoint::parse(node_.listen, usual_listener())}, path_, page_); });
    coordinator.add_option("--listen", node_.listen, "Default: " + usual_listener().text())->type_name("HOST:PORT");
    coordinator.add_option("--state", path_, "A folder for the queue, the history and the runs")
        ->required()
        ->type_name("DIR");
    add_secret_option(coordinator);
    add_page_options(coordinator, page_);
  }

  void add_node_command(const char* name, const char* description, plan::Node::Role role) {
    CLI::App& command = add(name, description, "--join node1:7070 --secret-file cluster.secret", [this, role] {
      parent_ ? run_child_node(role, node_, *parent_) : run_node(role, node_, secret());
    });
    command.add_option("--join", node_.join, "The coordinator")->required()->type_name("HOST:PORT");
    command.add_option("--data", node_.data, "The only folder that jobs may read (default: the current one)")
        ->type_name("DIR");
    command.add_option("--rank", node_.rank, "Pins this node's number")
        ->check(CLI::Range(0, 255).description(""))
        ->type_name("N");
    add_compute_options(command);
    command.add_option("--listen", node_.listen, "Default: any port, on the address that reaches the coordinator")
        ->type_name("HOST:PORT");
    command.add_option("--advertise", node_.advertise, "Where others reach this node, if that differs")
        ->type_name("HOST:PORT");
    add_secret_option(command);
    add_plain_tensors_flag(command);
    command
        .add_option("--shared-folder", node_.shared_folder, "A tmpfs through which containers of one host pass tensors")
        ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
        ->type_name("DIR");
    // How --processes starts its children; not for users.
    command.add_option("--child-of", parent_)->group("");
  }

  void add_client_commands() {
    const auto add_client = [&](const char* name, const char* description, const char* example,
                                std::function<void(Client&)> action) -> CLI::App& {
      CLI::App& command = add(name, description, example, [this, action = std::move(action)] {
        Client client(Endpoint::parse(to_, {"", kUsualPort}), secret());
        action(client);
      });
      command.add_option("--to", to_, "The coordinator")
          ->envname("WEFT_COORDINATOR")
          ->required()
          ->type_name("HOST:PORT");
      add_secret_option(command);
      return command;
    };
    const auto add_id = [&](CLI::App& command) {
      return command.add_option("ID", id_, "A job, as submit printed it")
          ->check(CLI::Range(uint64_t{1}, UINT64_MAX).description(""))
          ->type_name("");
    };

    CLI::App& submit_command =
        add_client("submit", "Checks a job, queues it and prints its id", "job.pbtxt --to node1:7070 --wait",
                   [this](Client& client) { submit(client, job_, wait_, json_); });
    add_job_options(submit_command, false);
    submit_command.add_flag("--wait", wait_, "Shows progress, and exits with the job's status");

    CLI::App& status = add_client("status", "Shows the nodes and the jobs, or one job", "--to node1:7070",
                                  [this](Client& client) { print_status(client, id_, json_); });
    add_id(status);
    status.add_flag("--json", json_, "Prints the result as JSON");

    CLI::App& logs = add_client("logs", "Prints a job's log", "3 --follow",
                                [this](Client& client) { print_log(client, id_, wait_); });
    add_id(logs)->required();
    logs.add_flag("--follow", wait_, "Goes on until the job ends");

    add_id(add_client("cancel", "Stops a job, or takes it out of the queue", "3", [this](Client& client) {
      cancel(client, id_);
    }))->required();

    CLI::App& fetch_command = add_client("fetch", "Copies a job's run folder here", "3 --out runs/third",
                                         [this](Client& client) { fetch(client, id_, path_); });
    add_id(fetch_command)->required();
    fetch_command.add_option("--out", path_, "A folder for the model and the metrics")->required()->type_name("DIR");

    add_client("health", "Exits with 0 if the coordinator answers", "--node", [this](Client& client) {
      check_health(client, as_node_);
    }).add_flag("--node", as_node_, "And a node of this host has joined it");
  }

  void add_job_options(CLI::App& command, bool data_is_here) {
    command.add_option("JOB", job_.job, "Protobuf text, or binary (.pb) or JSON (.json)")
        ->required()
        ->type_name("FILE");
    command.add_option("--workers", job_.workers, "Overrides the job's number of workers")->type_name("N");
    command.add_option("--servers", job_.servers, "Overrides the job's number of parameter servers")->type_name("M");
    command.add_option("--set", job_.settings, "Merges protobuf text into the job; repeatable")
        ->allow_extra_args(false)
        ->type_name("TEXT");
    command.add_option("--init", job_.init, "Starting weights, as safetensors")->type_name("FILE");
    command.add_option("--plan", job_.plan, "Follows a saved plan, such as a run's plan.pbtxt")->type_name("FILE");
    if (data_is_here) {
      command.add_option("--data", job_.data, "Where relative data paths start (default: the job file's folder)")
          ->type_name("DIR");
    }
    command.add_flag("--json", json_, "Prints the result as JSON");
  }

  void add_run_options(CLI::App& command) {
    command.add_option("RUN", run_.folder, "A run's folder, finished or not")->required()->type_name("");
    command
        .add_option("--weights", run_.weights,
                    "Default: the first of best, final and the newest checkpoint that the run has")
        ->type_name("best|final|STEP");
  }

  CLI::Option* add_input_options(CLI::App& command, const char* description) {
    add_table_options(command);
    return command.add_option("INPUT", input_.path, description)->type_name("");
  }

  void add_table_options(CLI::App& command) {
    command.add_option("--delimiter", input_.delimiter, "Between a table's cells, if the file does not show it")
        ->type_name("C");
    command.add_option("--decimal", input_.decimal, "A table's decimal mark, if the file does not show it")
        ->type_name(".|,");
    command.add_option("--encoding", input_.encoding, "Of a table that is not UTF-8, such as windows-1252")
        ->type_name("NAME");
  }

  void add_inference_options(CLI::App& command) {
    add_threads_option(command, "Compute threads (default: all cores)");
    command.add_option("--device", node_.device, "cpu, cuda:N or auto")->capture_default_str()->type_name("D");
  }

  std::unique_ptr<Device> device_for(const SavedRun& run) const {
    return open_processor(assign_devices(node_.device, 1)[0])
        .make_device({node_.threads.value_or(usable_cores()), run.file.job().precision() == proto::Precision::BF16});
  }

  void add_threads_option(CLI::App& command, const char* description) {
    command.add_option("--threads", node_.threads, description)
        ->check(CLI::Range(1, 1024).description(""))
        ->type_name("T");
  }

  void add_compute_options(CLI::App& command) {
    add_threads_option(command, "Compute threads for each worker (default: cores / workers on the host)");
    command
        .add_option("--device", node_.device,
                    "cpu, cuda:N or auto; for train also one for each worker, as in cuda:0,cpu")
        ->capture_default_str()
        ->type_name("D");
  }

  void add_secret_option(CLI::App& command) {
    command.add_option("--secret-file", secret_file_, "The cluster's secret")
        ->envname("WEFT_SECRET_FILE")
        ->type_name("FILE");
  }

  void add_plain_tensors_flag(CLI::App& command) {
    command
        .add_flag("--plain-tensors", node_.plain_tensors,
                  "For a trusted network: does not encrypt tensors between nodes that have this flag")
        ->envname("WEFT_PLAIN_TENSORS");
  }

  Secret secret() const {
    if (!secret_file_.empty()) return Secret::read(secret_file_);
    throw InputError(
        "this needs the cluster's secret: give --secret-file or set WEFT_SECRET_FILE; `weft keygen FILE` makes one");
  }

  CLI::App app_{"Weft trains neural networks on one machine or many.", "weft"};
  JobOptions job_;
  TrainOptions training_;
  PlanOptions planning_;
  NodeOptions node_;
  InitOptions init_;
  RunOptions run_;
  ExportOptions export_;
  PageOptions page_;
  NewInput input_;
  EvalOptions evaluating_;
  PredictOptions predicting_;
  GenerateOptions generating_;
  std::optional<int> parent_;
  std::filesystem::path path_, secret_file_;
  std::string to_;
  uint64_t id_ = 0;
  bool json_ = false, wait_ = false, as_node_ = false;
};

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
    return weft::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return dynamic_cast<const weft::InputError*>(&error) != nullptr ? weft::kExitBadInput : weft::kExitFailure;
  }
}
