#include "cli/export_command.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <numeric>
#include <ranges>

#include "cli/onnx/onnx_layer.h"
#include "cli/table.h"
#include "common/text.h"
#include "server/status_json.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Value = OnnxModel::Value;
using Type = OnnxModel::Type;

// An output's name and source.
using Outputs = std::vector<std::pair<std::string, int>>;

Outputs choose_outputs(const Graph& graph, const std::vector<std::string>& names) {
  Outputs outputs;
  const auto add = [&](const std::string& name, int source) {
    if (!std::ranges::contains(outputs, std::pair(name, source))) outputs.emplace_back(name, source);
  };
  for (const std::string& name : names) add(name, find_layer(graph, name));
  for (const GraphLayer& layer : graph.layers | std::views::reverse) {
    if (!layer.definition.loss || !names.empty()) continue;
    int source = layer.inputs[0];
    while (source >= 0 && graph.layers[source].config == nullptr) source = graph.layers[source].inputs[0];
    add(source >= 0 ? graph.layers[source].name : layer.name, source);
  }
  return outputs;
}

// Writes the layers that the outputs need, and no others.
class Exporter {
 public:
  Exporter(const SavedRun& run, const std::vector<std::string>& layers)
      : run_(run), graph_(run.graph), model_(valid_text(run.file.job().name())) {
    const Outputs outputs = choose_outputs(graph_, layers);
    survey(outputs);
    for (const int source : needs_ | std::views::keys) {
      if (source >= 0) write_layer(source);
    }
    for (const auto& [name, source] : outputs)
      add_output(name, value_of(source, false), graph_.output_of(source).shape);
    if (layers.empty()) add_prediction();
    model_.describe("weft_format_version", "1");
    if (!run.data.class_names().empty()) model_.describe("class_names", dump(run.data.class_names()));
    if (!run.data.preprocessing().empty()) model_.describe("preprocessing", run.data.preprocessing());
  }

  std::string save(const fs::path& path, bool weights_apart) && {
    std::vector<std::string> files;
    for (const fs::path& file : std::move(model_).save(path, weights_apart)) files.push_back(file);
    return fmt::format("{}Saved {}, from {}\n", render(table_), fmt::join(files, " and "), run_.weights_path.string());
  }

 private:
  void survey(const Outputs& outputs) {
    for (const auto& [name, source] : outputs) needs_[source] = true;
    for (auto position = static_cast<int>(graph_.layers.size()) - 1; position >= 0; --position) {
      const GraphLayer& layer = graph_.layers[position];
      for (size_t i = 0; needs_.contains(position) && i < layer.inputs.size(); ++i) {
        // The mask follows from the first field.
        needs_[layer.is_side_input(i) ? field_source(0) : layer.inputs[i]] |=
            !layer.is_side_input(i) && !layer.takes_ids(i);
      }
    }
    for (int field = 0; field < run_.data.fields_size(); ++field) {
      const int source = field_source(field);
      if (!needs_.contains(source)) continue;
      const std::string& name = run_.data.fields(field).name();
      table_.push_back(
          {"Input", name, needs_[source] ? "float32" : "int64", describe_batch(graph_.fields[field].shape)});
      values_[source] = model_.input(name, graph_.fields[field].shape, needs_[source] ? Type::kFloat : Type::kInt64);
    }
  }

  void add_output(const std::string& name, const Value& value, const Shape& shape) {
    table_.push_back({"Output", name, "float32", describe_batch(shape)});
    model_.output(name, value, shape);
  }

  // What the last loss reads, in the labels' terms, as `weft predict` gives it.
  void add_prediction() {
    std::string name = "prediction";
    while (std::ranges::any_of(table_, [&](const auto& row) { return row[1] == name; })) name += '_';
    model_.enter(name);
    const GraphLayer& layer = graph_.layers[graph_.main_loss()];
    const LossSpec& loss = *layer.definition.loss;
    Shape shape = graph_.output_of(layer.inputs[0]).shape;
    Value value = value_of(layer.inputs[0], false);
    if (loss.kind == LossSpec::Kind::kClasses) {
      // A net may have more scores than the data has classes.
      if (run_.data.class_names_size() > 1)
        shape.back() = std::min<int64_t>(shape.back(), run_.data.class_names_size());
      value = model_.apply("Softmax", {OnnxLayer{model_, run_, layer}.slice(value, -1, {0, shape.back()})});
    } else if (loss.kind == LossSpec::Kind::kBinary) {
      value = model_.apply("Sigmoid", {value});
    } else {
      const LabelScale scale = label_scale(run_);
      value = model_.apply("Add", {model_.apply("Mul", {value, model_.scalar(scale.unit)}), model_.scalar(scale.mean)});
    }
    add_output(name, value, shape);
  }

  void write_layer(int position) {
    const GraphLayer& layer = graph_.layers[position];
    model_.enter(layer.name);
    OnnxLayer request{model_, run_, layer};
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      if (layer.is_side_input(i)) {
        request.mask = mask();
      } else {
        request.inputs.push_back(value_of(layer.inputs[i], layer.takes_ids(i)));
      }
    }
    values_[position] = layer.config == nullptr ? request.inputs[0] : write_onnx_layer(request);
  }

  // Inputs come as files have them, so the job's scale is part of the model.
  Value value_of(int source, bool as_ids) {
    const Value& value = values_.at(source);
    if (source >= 0) return value;
    if (as_ids) return needs_.at(source) ? model_.cast(value, Type::kInt64) : value;
    const double scale = run_.data.fields(field_source(source)).scale();
    return scale == 1 ? value : model_.apply("Mul", {value, model_.scalar(scale)});
  }

  const Value& mask() {
    if (!mask_.empty()) return mask_;
    const Value data = model_.cast(values_.at(field_source(0)), Type::kFloat);
    const Value is_padding = model_.apply("Equal", {data, model_.scalar(run_.file.job().data().padding())});
    mask_ = model_.cast(model_.apply("Not", {is_padding}), Type::kFloat);
    Shape within_step(graph_.fields[0].shape.size() - 2);
    std::ranges::iota(within_step, 2);
    if (!within_step.empty()) mask_ = model_.apply("ReduceMax", {mask_}, {{"axes", within_step}, {"keepdims", 0}});
    return mask_;
  }

  const SavedRun& run_;
  const Graph& graph_;
  OnnxModel model_;
  // By source, if it is needed: whether anything reads it as numbers, and not as ids.
  std::map<int, bool> needs_;
  std::map<int, Value> values_;
  Value mask_;
  Table table_;
};

void check_destination(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error))
    throw InputError("{0} is a folder; give --out a file, such as {1}", path.string(), (path / "model.onnx").string());
  if (fs::exists(path, error) && path.extension() != ".onnx")
    throw InputError("{} exists and is no .onnx file; choose another --out", path.string());
  const fs::path folder = fs::absolute(path).parent_path();
  if (access(folder.c_str(), W_OK) != 0)
    throw InputError("cannot write in {}: {}; choose another --out", folder.string(), describe_errno(errno));
}

}  // namespace

std::string export_run(const RunOptions& run, const ExportOptions& options) {
  const SavedRun saved(run);
  const fs::path path = options.out.empty() ? run.folder / "model.onnx" : options.out;
  check_destination(path);
  return Exporter(saved, options.layers).save(path, options.external_data);
}

}  // namespace weft
