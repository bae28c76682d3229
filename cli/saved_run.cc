#include "cli/saved_run.h"

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include "common/job/job_check.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "server/run_folder.h"
#include "worker/data/csv/schema.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

JobFile read_run_job(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder / RunFolder::kJob, error)) {
    throw InputError("{} is not a run: it has no {}; give a folder that `weft train --out` or `weft fetch` wrote",
                     folder.string(), RunFolder::kJob);
  }
  JobFile file = JobFile::read(folder / RunFolder::kJob);
  file.locating_errors([&] { check_job(file.job()); });
  return file;
}

plan::DataShape read_data_shape(const fs::path& path) {
  plan::DataShape data = read_plan(path).data();
  if (data.fields().empty() || data.train_samples() < 1)
    throw InputError("{} does not describe the data", path.string());
  return data;
}

fs::path choose_weights(const RunOptions& options) {
  std::vector<std::string> names;
  std::vector<fs::path> paths;
  for (const auto& [name, file] : {std::pair("best", RunFolder::kBest), {"final", RunFolder::kModel}}) {
    if (!fs::exists(options.folder / file)) continue;
    names.emplace_back(name);
    paths.push_back(options.folder / file);
  }
  for (const fs::path& path : Checkpoints::files_in(options.folder / RunFolder::kCheckpoints)) {
    const std::string name = path.filename();
    names.push_back(name.substr(0, name.find('-')));
    paths.push_back(path);
  }
  if (names.empty()) throw InputError("{} holds no weights yet; wait for a checkpoint", options.folder.string());
  const auto found = options.weights.empty() ? names.begin() : std::ranges::find(names, options.weights);
  if (found == names.end()) {
    throw InputError("--weights {}: {} has only {}{}", options.weights, options.folder.string(), fmt::join(names, ", "),
                     options.weights == "best" ? "; a job keeps its best with evaluate { every_steps }" : "");
  }
  const fs::path& path = paths[found - names.begin()];
  if (absl::ascii_isdigit(found->front()) && !Checkpoints::is_whole(path))
    throw InputError("{} does not match its checksum; choose other --weights", path.string());
  return path;
}

std::map<std::string, Array> read_model(const fs::path& path, const Graph& graph) {
  std::map<std::string, Array> stored = read_safetensors(path);
  std::map<std::string, Array> model;
  for (const plan::Parameter& parameter : graph.parameters) {
    if (!is_in_model(parameter)) continue;
    const Shape shape = to_shape(parameter.shape());
    const auto found = stored.find(parameter.name());
    if (found == stored.end() || found->second.shape != shape) {
      throw InputError("{} has no {} of the shape {}, which the run's job needs", path.string(), parameter.name(),
                       to_string(shape));
    }
    model.insert(stored.extract(found));
  }
  return model;
}

}  // namespace

SavedRun::SavedRun(const RunOptions& options)
    : file(read_run_job(options.folder)),
      data(read_data_shape(options.folder / RunFolder::kPlan)),
      graph(file.locating_errors([&] { return build_graph(file.job(), data); })),
      weights_path(choose_weights(options)),
      weights(read_model(weights_path, graph)) {}

void SavedRun::announce() const { std::fputs(fmt::format("Using {}\n", weights_path.string()).c_str(), stderr); }

int final_layer(const Graph& graph) {
  const int source = graph.layers[graph.main_loss()].inputs[0];
  if (source < 0) throw InputError("this run's loss reads the data itself, so nothing is predicted");
  return source;
}

int find_layer(const Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  for (auto at = static_cast<int>(graph.layers.size()); at-- > 0;) {
    const GraphLayer& layer = graph.layers[at];
    if (layer.config == nullptr || layer.definition.loss || layer.gives_ids) continue;
    if (layer.name == name || layer.name.starts_with(name + ".")) return at;
    names.push_back(layer.name);
  }
  const std::string hint = suggestion(name, names);
  throw InputError("--layer {}: the net has no layer of that name that gives numbers{}", name,
                   hint.empty() ? "; `weft plan` lists them" : hint);
}

LabelScale label_scale(const SavedRun& run) {
  const LossSpec& loss = *run.graph.layers[run.graph.main_loss()].definition.loss;
  if (run.data.fields(loss.field).name() != "label" || !run.file.job().data().train().has_csv()) return {};
  const csv::Column label = csv::schema_from_json(run.data.preprocessing()).columns.back();
  return label.standardized ? LabelScale{label.mean, label.deviation} : LabelScale();
}

}  // namespace weft
