#include "server/weights_file.h"

#include <ranges>

#include "common/job/field_error.h"
#include "common/params/initial_values.h"
#include "common/plan_queries.h"
#include "common/storage/safetensors.h"
#include "common/text.h"

namespace weft {
namespace {

// Whether `name` is `prefix`, or lies inside the layer of that name.
bool is_within(const std::string& name, const std::string& prefix) {
  return name == prefix || name.starts_with(prefix + ".");
}

bool is_skipped(const proto::InitialWeights& init, const std::string& name) {
  return std::ranges::any_of(init.skip(), [&](const std::string& prefix) { return is_within(name, prefix); });
}

// The file's tensors under the net's names.
std::map<std::string, Array> read_renamed(const proto::InitialWeights& init, const std::filesystem::path& path) {
  std::map<std::string, Array> tensors;
  for (auto& [original, array] : read_safetensors(path)) {
    std::string name = original;
    const auto rule = std::ranges::find_if(init.rename(), [&](const auto& r) { return is_within(name, r.from()); });
    if (rule != init.rename().end()) name.replace(0, rule->from().size(), rule->to());
    // PyTorch's batch norm stores a counter that has no effect on training.
    const bool dropped = rule == init.rename().end() && is_skipped(init, original);
    if (dropped || is_skipped(init, name) || name.ends_with("num_batches_tracked")) continue;
    if (!tensors.emplace(name, std::move(array)).second) {
      throw InputError(R"(rename gives two tensors of {} the name "{}")", path.string(), name);
    }
  }
  return tensors;
}

std::vector<std::optional<Array>> match(const proto::InitialWeights& init, const std::filesystem::path& path,
                                        const plan::Plan& plan) {
  std::map<std::string, Array> tensors = read_renamed(init, path);
  std::vector<std::optional<Array>> arrays;
  for (const plan::Parameter& parameter : plan.parameters()) {
    const std::string& name = parameter.name();
    if (is_skipped(init, name) || !is_in_model(parameter)) {
      arrays.emplace_back();
      continue;
    }
    auto entry = tensors.extract(name);
    if (entry.empty()) {
      const auto names = tensors | std::views::keys;
      throw InputError(R"({} has no tensor "{}", which init neither renames nor skips{})", path.string(), name,
                       suggestion(name, {names.begin(), names.end()}));
    }
    const Array& array = entry.mapped();
    if (array.shape != to_shape(parameter.shape())) {
      throw InputError("{} has the shape {}, but the net needs {}", array.source, to_string(array.shape),
                       to_string(to_shape(parameter.shape())));
    }
    if (array.find_non_finite()) throw InputError("{} holds NaN or infinite values", array.source);
    arrays.emplace_back(array);
  }
  if (!tensors.empty()) {
    throw InputError("{} matches no parameter of the net; rename or skip it in init", tensors.begin()->second.source);
  }
  return arrays;
}

}  // namespace

WeightsFile::WeightsFile(const proto::InitialWeights& init, const std::filesystem::path& data_root,
                         const plan::Plan& plan)
    : arrays_(blaming(init, "file", [&] { return match(init, data_root / init.file(), plan); })) {}

std::vector<float> WeightsFile::read(const plan::Plan& plan, const plan::Chunk& chunk) const {
  std::vector<float> values(range_of(chunk).size());
  for_each_stretch(plan, chunk, [&](int parameter, int64_t first, Range place) {
    const std::span out = std::span(values).subspan(place.begin, place.size());
    if (const std::optional<Array>& array = arrays_[parameter]) {
      array->read(first, out);
    } else {
      draw_initial_values(plan, parameter, first, out);
    }
  });
  return values;
}

}  // namespace weft
