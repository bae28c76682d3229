#include "cli/command_line/command_group.h"
#include "cli/devices_command.h"
#include "cli/export_command.h"
#include "cli/run_commands.h"
#include "common/host.h"
#include "common/node/processor.h"

namespace weft {
namespace {

class ModelCommands final : public CommandGroup {
 public:
  explicit ModelCommands(CLI::App& app) : CommandGroup(app) {
    add_eval();
    add_predict();
    add_generate();
    add_export();
    add_devices();
  }

 private:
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
    command.add_option("--out", export_.out, "Default: model.onnx in the run's folder")->type_name("FILE");
    command
        .add_option("--layer", export_.layers,
                    "Makes this layer an output, in place of what the losses read; repeatable")
        ->allow_extra_args(false)
        ->type_name("NAME");
    command.add_flag("--external-data", export_.external_data,
                     "Puts the weights into FILE.data, as it does beyond 2 GiB");
  }

  void add_devices() {
    add("devices", "Lists this host's CPU and GPUs, or says why CUDA cannot be used", "--json", [this] {
      print_result(list_devices(json_));
    }).add_flag("--json", json_, "Prints the result as JSON");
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

  void add_inference_options(CLI::App& command) {
    add_threads_option(command, "Compute threads (default: all cores)");
    command.add_option("--device", node_.device, "cpu, cuda:N or auto")->capture_default_str()->type_name("D");
  }

  std::unique_ptr<Device> device_for(const SavedRun& run) const {
    return open_processor(assign_devices(node_.device, 1)[0])
        .make_device({node_.threads.value_or(usable_cores()), run.file.job().precision() == proto::Precision::BF16});
  }

  RunOptions run_;
  EvalOptions evaluating_;
  PredictOptions predicting_;
  GenerateOptions generating_;
  ExportOptions export_;
};

}  // namespace

std::unique_ptr<CommandGroup> add_model_commands(CLI::App& app) { return std::make_unique<ModelCommands>(app); }

}  // namespace weft
