#include "cli/command_line/command_group.h"
#include "cli/init_command.h"
#include "cli/plan_command.h"
#include "cli/train_command.h"

namespace weft {
namespace {

class TrainingCommands final : public CommandGroup {
 public:
  explicit TrainingCommands(CLI::App& app) : CommandGroup(app) {
    add_init();
    add_train();
    add_plan();
  }

 private:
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

  InitOptions init_;
  TrainOptions training_;
  PlanOptions planning_;
};

}  // namespace

std::unique_ptr<CommandGroup> add_training_commands(CLI::App& app) { return std::make_unique<TrainingCommands>(app); }

}  // namespace weft
