#include "worker/layers/catalog.h"

namespace weft {
namespace {

class StepPool final : public Layer {
 public:
  explicit StepPool(op::StepPooling kind) : kind_(kind) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::PoolSteps{call.outputs[0], call.inputs[0], mask_in(call), kind_, false});
  }

  void backward(Call& call, Script& script) const override {
    script.emplace_back(op::PoolSteps{call.input_gradients[0], call.output_gradients[0], mask_in(call), kind_, true});
  }

 private:
  op::StepPooling kind_;
};

}  // namespace

LayerDefinition define_step_pool(const LayerRequest& request) {
  const Shape& shape = request.sequences();
  const auto kind = request.config.has_last_step() ? op::StepPooling::kLast : op::StepPooling::kMean;
  return {
      .layer = std::make_shared<StepPool>(kind),
      .output = {{shape[0], shape[2]}},
      .shardings = {{proto::Partition::BATCH, 0, 0}, {proto::Partition::OUTPUT, 2, 1}, {proto::Partition::INPUT, 2, 1}},
      .reads_mask = request.has_mask()};
}

}  // namespace weft
