#include "common/device/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

namespace weft::cpu::onednn {
namespace {

using Descriptor = dnnl::memory::desc;

Descriptor describe(const Tensor& tensor) {
  if (!tensor) return {};
  using Type = dnnl::memory::data_type;
  return {tensor.shape(), tensor.type() == DataType::kInt32 ? Type::s32 : Type::f32, tensor.strides()};
}

// By name, because strides alone are ambiguous where a dimension is 1, and oneDNN then falls back to slow code.
Descriptor describe_images(const Tensor& images) {
  return {images.shape(), dnnl::memory::data_type::f32, dnnl::memory::format_tag::nhwc};
}

Descriptor any_layout(const Tensor& tensor) {
  return {tensor.shape(), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}

dnnl::memory::dims dims(const std::array<int64_t, 2>& pair) { return {pair[0], pair[1]}; }

// The arena provides scratch memory, so that oneDNN allocates none.
dnnl::primitive_attr user_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  return attributes;
}

// Primitives that run one after another as one kernel, on tensors and on stretches of the kernel's scratch memory.
class Sequence {
 public:
  using Arguments = std::unordered_map<int, dnnl::memory>;

  const dnnl::engine& engine() const { return engine_; }

  dnnl::memory bind(const Tensor& tensor, const Descriptor& descriptor) {
    bindings_.push_back({dnnl::memory(descriptor, engine_, DNNL_MEMORY_NONE), tensor, 0});
    return bindings_.back().memory;
  }
  dnnl::memory bind(const Tensor& tensor) { return bind(tensor, describe(tensor)); }
  dnnl::memory bind_images(const Tensor& images) { return bind(images, describe_images(images)); }

  dnnl::memory scratch(const Descriptor& descriptor) {
    bindings_.push_back({dnnl::memory(descriptor, engine_, DNNL_MEMORY_NONE), Tensor(), scratch_bytes_});
    scratch_bytes_ += round_up(static_cast<int64_t>(descriptor.get_size()), 64);
    return bindings_.back().memory;
  }

  void add(const dnnl::primitive_desc_base& description, Arguments arguments) {
    arguments.emplace(DNNL_ARG_SCRATCHPAD, scratch(description.scratchpad_desc()));
    steps_.emplace_back(dnnl::primitive(description.get()), std::move(arguments));
  }

  void reorder(const dnnl::memory& from, const dnnl::memory& to) {
    add(dnnl::reorder::primitive_desc(from, to, user_scratchpad()), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  // A copy of the tensor in the layout that a primitive chose.
  dnnl::memory packed(const Tensor& tensor, const Descriptor& layout) {
    dnnl::memory copy = scratch(layout);
    reorder(bind(tensor), copy);
    return copy;
  }

  Kernel kernel() const {
    const auto launch = [sequence = *this](std::byte* scratch_memory) {
      for (const auto& [memory, tensor, offset] : sequence.bindings_) {
        memory.set_data_handle(tensor ? tensor.data<std::byte>() : scratch_memory + offset);
      }
      for (const auto& [primitive, arguments] : sequence.steps_) primitive.execute(sequence.stream_, arguments);
    };
    return {launch, scratch_bytes_};
  }

 private:
  struct Binding {
    dnnl::memory memory;
    Tensor tensor;
    size_t scratch_offset;
  };

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Binding> bindings_;
  std::vector<std::pair<dnnl::primitive, Arguments>> steps_;
  size_t scratch_bytes_ = 0;
};

dnnl::primitive_attr ending_in(Activation activation) {
  dnnl::primitive_attr attributes = user_scratchpad();
  if (activation == Activation::kNone) return attributes;
  dnnl::algorithm function = dnnl::algorithm::eltwise_tanh;
  if (activation == Activation::kRelu) function = dnnl::algorithm::eltwise_relu;
  if (activation == Activation::kSigmoid) function = dnnl::algorithm::eltwise_logistic;
  dnnl::post_ops epilogue;
  epilogue.append_eltwise(function, 0, 0);
  attributes.set_post_ops(epilogue);
  return attributes;
}

dnnl::convolution_forward::primitive_desc describe_forward(const dnnl::engine& engine, const op::Convolve& op) {
  return {engine,
          dnnl::prop_kind::forward_training,
          dnnl::algorithm::convolution_direct,
          describe_images(op.in),
          any_layout(op.weight),
          describe(op.bias),
          describe_images(op.out),
          dims(op.window.stride),
          dims(op.window.pad),
          dims(op.window.pad),
          ending_in(op.activation)};
}

}  // namespace

Kernel compile(const op::Copy& op) {
  Sequence sequence;
  sequence.reorder(sequence.bind(op.in), sequence.bind(op.out));
  return sequence.kernel();
}

Kernel compile(const op::Matmul& op) {
  Sequence sequence;
  const Tensor bias = op.bias ? op.bias.viewed_as({1, op.bias.count()}) : Tensor();
  Sequence::Arguments arguments{{DNNL_ARG_SRC, sequence.bind(op.a)},
                                {DNNL_ARG_WEIGHTS, sequence.bind(op.b)},
                                {DNNL_ARG_DST, sequence.bind(op.out)}};
  if (bias) arguments.emplace(DNNL_ARG_BIAS, sequence.bind(bias));
  sequence.add(dnnl::matmul::primitive_desc(sequence.engine(), describe(op.a), describe(op.b), describe(bias),
                                            describe(op.out), ending_in(op.activation)),
               std::move(arguments));
  return sequence.kernel();
}

Kernel compile(const op::Convolve& op) {
  Sequence sequence;
  const auto description = describe_forward(sequence.engine(), op);
  Sequence::Arguments arguments{{DNNL_ARG_SRC, sequence.bind_images(op.in)},
                                {DNNL_ARG_WEIGHTS, sequence.packed(op.weight, description.weights_desc())},
                                {DNNL_ARG_DST, sequence.bind_images(op.out)}};
  if (op.bias) arguments.emplace(DNNL_ARG_BIAS, sequence.bind(op.bias));
  sequence.add(description, std::move(arguments));
  return sequence.kernel();
}

Kernel compile(const op::ConvolveInputGradient& op) {
  Sequence sequence;
  const dnnl::convolution_backward_data::primitive_desc description(
      sequence.engine(), dnnl::algorithm::convolution_direct, describe_images(op.out), any_layout(op.weight),
      describe_images(op.gradient), dims(op.window.stride), dims(op.window.pad), dims(op.window.pad),
      describe_forward(sequence.engine(), {.out = op.gradient, .in = op.out, .weight = op.weight, .window = op.window}),
      user_scratchpad());
  sequence.add(description, {{DNNL_ARG_DIFF_DST, sequence.bind_images(op.gradient)},
                             {DNNL_ARG_WEIGHTS, sequence.packed(op.weight, description.weights_desc())},
                             {DNNL_ARG_DIFF_SRC, sequence.bind_images(op.out)}});
  return sequence.kernel();
}

Kernel compile(const op::ConvolveWeightGradient& op) {
  Sequence sequence;
  const op::Convolve forward{op.gradient, op.in, op.weight_gradient, op.bias_gradient, op.window};
  const dnnl::convolution_backward_weights::primitive_desc description(
      sequence.engine(), dnnl::algorithm::convolution_direct, describe_images(op.in), any_layout(op.weight_gradient),
      describe(op.bias_gradient), describe_images(op.gradient), dims(op.window.stride), dims(op.window.pad),
      dims(op.window.pad), describe_forward(sequence.engine(), forward), user_scratchpad());
  const dnnl::memory packed_gradient = sequence.scratch(description.diff_weights_desc());
  Sequence::Arguments arguments{{DNNL_ARG_SRC, sequence.bind_images(op.in)},
                                {DNNL_ARG_DIFF_DST, sequence.bind_images(op.gradient)},
                                {DNNL_ARG_DIFF_WEIGHTS, packed_gradient}};
  if (op.bias_gradient) arguments.emplace(DNNL_ARG_DIFF_BIAS, sequence.bind(op.bias_gradient));
  sequence.add(description, std::move(arguments));
  sequence.reorder(packed_gradient, sequence.bind(op.weight_gradient));
  return sequence.kernel();
}

}  // namespace weft::cpu::onednn
