// The layers that change how a tensor is seen, and not its numbers.
#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Identity final : public Layer {
  void forward(Call& call, Script& /*script*/) const override { call.outputs = call.inputs; }
  void backward(Call& call, Script& /*script*/) const override { call.input_gradients = call.output_gradients; }
};

class Reshape final : public Layer {
  void forward(Call& call, Script& /*script*/) const override {
    call.outputs[0] = call.inputs[0].viewed_as(call.outputs[0].shape());
  }
  void backward(Call& call, Script& /*script*/) const override {
    call.input_gradients[0] = call.output_gradients[0].viewed_as(call.inputs[0].shape());
  }
};

class Relayout final : public Layer {
  void forward(Call& call, Script& script) const override { convert(call.outputs[0], call.inputs[0], script); }
  void backward(Call& call, Script& script) const override {
    convert(call.input_gradients[0], call.output_gradients[0], script);
  }

  // With one channel or one pixel, the two layouts are the same.
  static void convert(Tensor& to, const Tensor& from, Script& script) {
    if (to.laid_out_like(from)) {
      to = to.moved_to(from);
    } else {
      script.emplace_back(op::Copy{to, from});
    }
  }
};

Shape resolve_shape(const LayerRequest& request, int64_t sample_size) {
  const proto::Reshape& config = request.config.reshape();
  require_field(config, "shape", request.title, "[1, 28, 28]");
  const Shape given(config.shape().begin(), config.shape().end());
  Shape shape = given;
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = sample_size / std::max<int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != sample_size) {
    throw FieldError(config, "shape",
                     "shape {} does not hold the {} numbers of each sample of {}; leave out the batch, and use -1 at "
                     "most once",
                     to_string(given), sample_size, describe_batch(request.only_input().shape));
  }
  return shape;
}

}  // namespace

LayerDefinition define_identity(const LayerRequest& request) {
  LayerDefinition definition = element_wise(std::make_shared<Identity>(), request.only_input());
  definition.output.field = request.only_input().field;
  return definition;
}

LayerDefinition define_reshape(const LayerRequest& request) {
  const Shape& input = request.only_input().shape;
  const int64_t sample_size = element_count(input) / input[0];
  const Shape sample = request.config.has_flatten() ? Shape{sample_size} : resolve_shape(request, sample_size);
  return {.layer = std::make_shared<Reshape>(),
          .output = {with_batch(input[0], sample), Layout::kRowMajor, request.only_input().field},
          .shardings = by_batch()};
}

LayerDefinition define_relayout(const TensorSpec& input, Layout layout) {
  LayerDefinition definition = element_wise(std::make_shared<Relayout>(), input);
  definition.output.layout = layout;
  return definition;
}

}  // namespace weft
