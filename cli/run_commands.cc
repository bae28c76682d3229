#include "cli/run_commands.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "cli/json_output.h"
#include "cli/predictions.h"
#include "common/job/job_difference.h"
#include "common/text.h"
#include "worker/data/sources.h"
#include "worker/runtime/inference.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

Inference start(const SavedRun& run, int64_t samples, std::optional<int> shown, std::unique_ptr<Device> device,
                const plan::DataShape* widened = nullptr) {
  std::fputs(fmt::format("Using {}\n", run.weights_path.string()).c_str(), stderr);
  return {{run.file.job(), run.graph, widened != nullptr ? *widened : run.data, run.weights},
          samples,
          shown,
          std::move(device)};
}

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

// What the last loss reads.
int final_layer(const Graph& graph) {
  const int source = graph.layers[graph.main_loss()].inputs[0];
  if (source < 0) throw InputError("this run's loss reads the data itself, so nothing is predicted");
  return source;
}

// The last tokens of a text, then padding, which a net that predicts the next token does not look ahead to.
class Context final : public FieldReader {
 public:
  explicit Context(const std::vector<int32_t>& tokens) : tokens_(tokens) {}

  void read(int64_t /*sample*/, const Manner& manner, std::span<float> out) const override {
    fill(out);
    for (float& value : out) value *= manner.scale;
  }
  void read_ids(int64_t /*sample*/, std::span<int32_t> out) const override { fill(out); }

 private:
  void fill(auto out) const {
    const std::span last = std::span(tokens_).last(std::min(tokens_.size(), out.size()));
    std::fill(std::ranges::copy(last, out.begin()).out, out.end(), last.back());
  }

  const std::vector<int32_t>& tokens_;
};

// How many ids the net both reads and scores.
int64_t vocabulary_of(const Graph& graph) {
  int64_t size = graph.output_of(final_layer(graph)).shape.back();
  for (const GraphLayer& layer : graph.layers) {
    const LayerDefinition& own = layer.definition;
    if (own.reads_ids)
      size = std::min(size, own.parameters.empty() ? own.output.shape.back() : own.parameters[0].shape[0]);
  }
  return size;
}

std::vector<int32_t> tokens_in(const std::string& prompt, bool has_ids, int64_t vocabulary) {
  std::vector<int32_t> tokens;
  if (!has_ids) {
    for (const unsigned char byte : prompt.empty() ? "\n" : prompt) tokens.push_back(byte);
  } else {
    for (const std::string_view word : absl::StrSplit(prompt, absl::ByAnyChar(" ,\n"), absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(word, &tokens.emplace_back())) tokens.back() = -1;
    }
  }
  if (tokens.empty() || std::ranges::min(tokens) < 0 || std::ranges::max(tokens) >= vocabulary) {
    throw InputError("--prompt must be {} from 0 to {}, which are what this run was trained on",
                     has_ids ? "token ids, with spaces between them," : "made of the bytes", vocabulary - 1);
  }
  return tokens;
}

// `lot` is uniform in [0, 1).
int32_t draw_token(std::span<const float> scores, const GenerateOptions& options, double lot) {
  std::vector<int32_t> ids(scores.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t top = options.temperature == 0 ? 1 : options.top_k;
  if (top > 0 && top < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + top, {}, [&](int32_t id) { return std::pair(-scores[id], id); });
    ids.resize(top);
  }
  if (ids.size() == 1) return ids[0];
  const float highest = std::ranges::max(scores);
  std::vector<double> sums;
  double sum = 0;
  for (const int32_t id : ids) sums.push_back(sum += std::exp((scores[id] - highest) / options.temperature));
  return ids[std::upper_bound(sums.begin(), sums.end() - 1, lot * sum) - sums.begin()];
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
  const TestResult result =
      summarize(start(run, data.samples(), std::nullopt, std::move(device), &shape).test(data), shape);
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
  start(run, data.samples(), shown, std::move(device))
      .predict(data, [&](int64_t first, std::span<const float> outputs) { predictions.add(first, outputs); });
  predictions.finish();
}

void generate(const SavedRun& run, const GenerateOptions& options, std::unique_ptr<Device> device,
              const std::function<void(const std::string&)>& print) {
  const proto::Data& config = run.file.job().data();
  const LossSpec& loss = *run.graph.layers[run.graph.main_loss()].definition.loss;
  if (!config.train().has_text() || loss.kind != LossSpec::Kind::kClasses)
    throw InputError("only a run that predicts the next token of a text source can generate; see `weft predict`");
  const bool has_ids = absl::EndsWithIgnoreCase(config.train().text().path(), ".npy");
  const int64_t vocabulary = std::min<int64_t>(vocabulary_of(run.graph), has_ids ? INT32_MAX : 256);
  std::vector<int32_t> tokens = tokens_in(options.prompt, has_ids, vocabulary);
  Dataset window{.fields = {{run.data.fields(0), std::make_shared<Context>(tokens)}}, .members = Samples::below(1)};
  if (run.data.fields_size() > 2) {
    // The padding mask is numbered after the labels.
    window.fields.push_back({run.data.fields(1), window.fields[0].reader});
    window.padding = config.padding();
  }
  Inference inference = start(run, 1, final_layer(run.graph), std::move(device));
  const RandomStream luck(options.seed, "generation");
  print(has_ids ? fmt::to_string(fmt::join(tokens, " ")) : options.prompt);
  for (int64_t drawn = 0; drawn < options.tokens; ++drawn) {
    int32_t token = 0;
    inference.predict(window, [&](int64_t, std::span<const float> scores) {
      const int64_t step = std::min(std::ssize(tokens), loss.targets) - 1;
      const double lot = std::ldexp(static_cast<double>(luck.below(drawn, uint64_t{1} << 30U)), -30);
      token = draw_token(scores.subspan(step * loss.classes, vocabulary), options, lot);
    });
    tokens.push_back(token);
    print(has_ids ? fmt::format(" {}", token) : std::string(1, static_cast<char>(token)));
  }
  print("\n");
}

}  // namespace weft
