#include "cli/command_line/command_group.h"

namespace weft {
namespace {

class ClusterCommands final : public CommandGroup {
 public:
  explicit ClusterCommands(CLI::App& app) : CommandGroup(app) {
    add_keygen_and_coordinator();
    add_node_command("worker", "Joins a cluster, to hold layers", plan::Node::WORKER);
    add_node_command("server", "Joins a cluster, to hold and update weights", plan::Node::SERVER);
    add_client_commands();
  }

 private:
  void add_keygen_and_coordinator() {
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

  PageOptions page_;
  std::optional<int> parent_;
  std::filesystem::path path_;
  std::string to_;
  uint64_t id_ = 0;
  bool wait_ = false, as_node_ = false;
};

}  // namespace

std::unique_ptr<CommandGroup> add_cluster_commands(CLI::App& app) { return std::make_unique<ClusterCommands>(app); }

}  // namespace weft
