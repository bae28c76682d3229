#include "server/weights_file.h"

#include <ranges>

#include "common/job/field_error.h"
#include "common/params/initial_values.h"
#include "common/plan_queries.h"
#include "common/storage/safetensors.h"
#include "common/text.h"
#include "server/checkpoints.h"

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
    if (dropped || is_skipped(init, name) || name.ends_with("num_batches_tracked") || name.starts_with(kStatePrefix))
      continue;
    if (!tensors.emplace(name, std::move(array)).second) {
      throw InputError(R"(rename gives two tensors of {} the name "{}")", path.string(), name);
    }
  }
  return tensors;
}

std::vector<std::vector<Array>> match(const proto::InitialWeights& init, const std::filesystem::path& path,
                                      const plan::Plan& plan) {
  std::map<std::string, Array> tensors = read_renamed(init, path);
  std::vector<std::vector<Array>> arrays;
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
    arrays.push_back({array});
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

WeightsFile::WeightsFile(const std::filesystem::path& checkpoint, const plan::Plan& plan) {
  std::map<std::string, Array> tensors = read_safetensors(checkpoint);
  for (const plan::Parameter& parameter : plan.parameters()) {
    std::vector<Array>& slots = arrays_.emplace_back();
    for (int slot = 0; slot < slot_count(plan, parameter.treatment()); ++slot) {
      auto entry = tensors.find(stored_name(parameter, slot));
      if (entry == tensors.end() && parameter.has_original()) {
        // A new group starts with the first one's state.
        plan::Parameter first = parameter;
        first.set_name(replica_name(plan.parameters(parameter.original()), 0));
        entry = tensors.find(stored_name(first, slot));
      }
      if (entry == tensors.end() || (!is_carried(parameter) && entry->second.shape != to_shape(parameter.shape()))) {
        throw InputError("{} has no {} of the net's shape", checkpoint.string(), stored_name(parameter, slot));
      }
      slots.push_back(entry->second);
    }
  }
}

std::vector<float> WeightsFile::read(const plan::Plan& plan, const plan::Chunk& chunk, int slot) const {
  std::vector<float> values(range_of(chunk).size());
  for_each_stretch(plan, chunk, [&](int parameter, int64_t first, Range place) {
    const std::span out = std::span(values).subspan(place.begin, place.size());
    if (arrays_[parameter].empty()) return draw_initial_values(plan, parameter, first, out);
    // Carried state has a row for each sample, and then unused ones up to a whole micro-batch.
    const Array& array = arrays_[parameter].at(slot);
    array.read(first, out.first(std::clamp<int64_t>(element_count(array.shape) - first, 0, place.size())));
    array.bytes.forget(first * size_of(array.type), out.size() * size_of(array.type));
  });
  return values;
}

}  // namespace weft
