#include "cli/plan_sizes.h"

#include <set>

#include "common/plan_queries.h"

namespace weft {
namespace {

int64_t parameter_count(const GraphLayer& layer, std::set<int>& counted) {
  int64_t count = 0;
  for (size_t i = 0; i < layer.parameters.size(); ++i) {
    const ParameterSpec& spec = layer.definition.parameters[i];
    const bool is_weight = spec.role == ParameterSpec::Role::kWeight || spec.role == ParameterSpec::Role::kBias;
    if (is_weight && counted.insert(layer.parameters[i]).second) count += element_count(spec.shape);
  }
  return count;
}

}  // namespace

int64_t parameter_count(const GraphLayer& layer) {
  std::set<int> counted;
  return parameter_count(layer, counted);
}

int64_t parameter_count(const Graph& graph) {
  int64_t count = 0;
  std::set<int> counted;
  for (const GraphLayer& layer : graph.layers) count += parameter_count(layer, counted);
  return count;
}

int64_t bridge_bytes(const plan::Plan& plan, const plan::Part& source) {
  const plan::Value& value = plan.values(source.inputs(0));
  return element_count(shape_of(to_box(value.box()))) * (plan.cluster().wire() == proto::Precision::BF16 ? 2 : 4) *
         (value.has_gradient() ? 2 : 1) * micro_batches(plan);
}

}  // namespace weft
