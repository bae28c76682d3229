#include "worker/plan/pace.h"

#include "common/params/updater.h"

namespace weft {
namespace {

constexpr double kSecondsToLaunch = 2e-6;

}  // namespace

double flops_per_step(const Graph& graph) {
  double products = 0;
  for (const GraphLayer& layer : graph.layers) {
    const int input = layer.inputs.front();
    const int passes = 1 + (layer.has_gradient ? 1 : 0) + (input >= 0 && graph.layers[input].has_gradient ? 1 : 0);
    products += passes * layer.definition.products;
  }
  return 2 * products * static_cast<double>(graph.batch_size);
}

double update_traffic(const proto::Updater& updater, double shares) {
  return (shares + 2 * (1 + state_slots(update_rule(updater)))) * sizeof(float);
}

plan::Pace estimate_pace(const Graph& graph, const proto::Updater& updater, const Rates& rates) {
  plan::Pace pace;
  pace.set_update(update_traffic(updater, 2) / rates.bytes_per_second);
  for (const GraphLayer& layer : graph.layers) {
    double weight_bytes = 0;
    for (const ParameterSpec& spec : layer.definition.parameters) {
      if (spec.rows_per_sample == 0) weight_bytes += static_cast<double>(element_count(spec.shape) * sizeof(float));
    }
    const auto sample_bytes = static_cast<double>(
        (graph.output_of(layer.inputs.front()).sample_size() + layer.definition.output.sample_size()) * sizeof(float));
    plan::Pace::Layer& times = *pace.add_layers();
    times.mutable_forward()->set_fixed(kSecondsToLaunch + weight_bytes / rates.bytes_per_second);
    times.mutable_forward()->set_per_sample(2 * layer.definition.products / rates.flops +
                                            sample_bytes / rates.bytes_per_second);
    if (!layer.has_gradient) continue;
    // One pass for the inputs' gradient, and one for the weights'.
    times.mutable_backward()->set_fixed(2 * times.forward().fixed());
    times.mutable_backward()->set_per_sample(2 * times.forward().per_sample());
    times.set_fusion_saving(2 * weight_bytes / rates.bytes_per_second);
  }
  return pace;
}

double seconds_for(const plan::Pace::Layer& layer, double samples) {
  return layer.forward().fixed() + layer.backward().fixed() +
         samples * (layer.forward().per_sample() + layer.backward().per_sample());
}

double seconds_for(const plan::Pace& pace, double samples) {
  double seconds = 0;
  for (const plan::Pace::Layer& layer : pace.layers()) seconds += seconds_for(layer, samples);
  return seconds;
}

}  // namespace weft
