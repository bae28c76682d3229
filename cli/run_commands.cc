#include "cli/run_commands.h"

#include <absl/strings/match.h>

#include "cli/json_output.h"
#include "cli/predictions.h"
#include "common/job/job_difference.h"
#include "worker/data/sources.h"
#include "worker/runtime/inference.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// The job's own source of such data, with the new file's name.
proto::Source source_for(const proto::Data& config, const NewInput& input) {
  proto::Source source = config.has_test() ? config.test() : config.train();
  const bool has_arrays = !source.has_csv() && !source.has_images() && !source.has_text();
  if (!has_arrays && !input.labels.empty())
    throw InputError("--labels is for npy and idx files; this run's data holds its own");
  if (!source.has_csv() && !(input.delimiter + input.decimal + input.encoding).empty())
    throw InputError("--delimiter, --decimal and --encoding are for a run that was trained on a table");
  if (source.has_csv()) {
    proto::CsvSource& table = *source.mutable_csv();
    table.set_path(input.path);
    // Another file's encoding would garble names in silence, whereas the lack of one is found.
    table.set_encoding(input.encoding);
    if (!input.delimiter.empty()) table.set_delimiter(input.delimiter);
    if (!input.decimal.empty()) table.set_decimal(input.decimal);
  }
  if (source.has_images()) source.mutable_images()->set_path(input.path);
  if (source.has_text()) source.mutable_text()->set_path(input.path);
  if (!has_arrays) return source;
  const bool is_idx = source.has_idx() && !absl::EndsWithIgnoreCase(input.path, ".npy");
  proto::ArrayFiles& files = is_idx ? *source.mutable_idx() : *source.mutable_npy();
  files.Clear();
  files.set_inputs(input.path);
  if (!input.labels.empty()) files.set_labels(input.labels);
  return source;
}

// The run's data shape, widened to cover the new data. Throws an InputError unless the net can take that.
plan::DataShape shape_with(const SavedRun& run, const Dataset& data, const std::string& name) {
  plan::DataShape shape = run.data;
  try {
    widen(shape, data);
  } catch (const InputError& error) {
    throw InputError("{}: {}", name, error.what());
  }
  // That checks ids and labels against the sizes that the job gives. Those that it leaves open must not have grown.
  const Graph graph = build_graph(run.file.job(), shape);
  for (size_t at = 0; at < graph.layers.size(); ++at) {
    const LayerDefinition& now = graph.layers[at].definition;
    const LayerDefinition& before = run.graph.layers[at].definition;
    if (!now.reads_ids || (now.parameters.empty() ? now.output.shape == before.output.shape
                                                  : now.parameters[0].shape == before.parameters[0].shape))
      continue;
    throw InputError(R"({}, but layer "{}" was trained on lower ids)",
                     describe_example(graph.output_of(graph.layers[at].inputs[0]).field->highest(), "id"),
                     graph.layers[at].name);
  }
  return shape;
}

Dataset read_other(const SavedRun& run, const proto::Source& source, Purpose purpose, const fs::path& root,
                   const std::vector<std::string>& keep = {}) {
  plan::DataShape learned = run.data;
  const FindFile find = [&](const std::string& name) { return root / name; };
  Dataset data = read_source({run.file.job(), source, purpose, find, learned, usable_memory(), keep});
  for (const std::string& note : data.notes) std::fputs(fmt::format("Note: {}\n", note).c_str(), stderr);
  return data;
}

Dataset read_own_test(const SavedRun& run, const EvalOptions& options) {
  const proto::Job& job = run.file.job();
  if (run.data.test_samples() == 0) throw InputError("this run's job has no test data; give a file to measure it on");
  const fs::path root = options.data.value_or(run.data.folder());
  try {
    if (job.data().has_test()) return read_other(run, job.data().test(), Purpose::kTest, root);
    const JobData data = read_job_data(job, [&](const std::string& name) { return root / name; });
    if (const auto difference = first_difference(run.data, data.shape))
      throw InputError("{} than in training, so the same samples cannot be held out", *difference);
    return *data.test;
  } catch (const InputError& error) {
    throw InputError("{}; give the folder of the job's data with --data, or a file to measure on", error.what());
  }
}

}  // namespace

std::string evaluate(const SavedRun& run, const EvalOptions& options, std::unique_ptr<Device> device) {
  const proto::Job& job = run.file.job();
  const NewInput& input = options.input;
  const Dataset data = input.path.empty() ? read_own_test(run, options)
                                          : read_other(run, source_for(job.data(), input), Purpose::kTest, "");
  if (label_use(job.net()) != LabelUse::kNone && data.fields.back().summary.name() != "label")
    throw InputError("{} has no labels to measure against; give them with --labels", input.path);
  const plan::DataShape shape = shape_with(run, data, input.path.empty() ? "the test data" : input.path);
  run.announce();
  const TestResult result = summarize(
      Inference({job, run.graph, shape, run.weights}, data.samples(), std::nullopt, std::move(device)).test(data),
      shape);
  if (!options.json) return describe(result) + "\n";
  nlohmann::ordered_json json = test_json(result);
  json["weights"] = run.weights_path.string();
  return dump(json) + "\n";
}

void predict(const SavedRun& run, const PredictOptions& options, std::unique_ptr<Device> device) {
  const proto::Data& config = run.file.job().data();
  const int shown = options.layer.empty() ? final_layer(run.graph) : find_layer(run.graph, options.layer);
  if (!options.keep.empty() && (!config.train().has_csv() || absl::EndsWithIgnoreCase(options.out.string(), ".npy")))
    throw InputError("--keep is for predictions from a table to CSV");
  if (std::error_code error; fs::equivalent(options.out, options.input.path, error))
    throw InputError("--out {} is the input; choose another name", options.out.string());
  const Dataset data = read_other(run, source_for(config, options.input), Purpose::kPredict, "", options.keep);
  shape_with(run, data, options.input.path);
  Predictions predictions(run, shown, options.layer.empty(), data, options.out);
  run.announce();
  Inference({run.file.job(), run.graph, run.data, run.weights}, data.samples(), shown, std::move(device))
      .predict(data, [&](int64_t first, std::span<const float> outputs) { predictions.add(first, outputs); });
  predictions.finish();
}

}  // namespace weft
