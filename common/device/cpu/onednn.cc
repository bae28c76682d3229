#include "common/device/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

namespace weft::cpu::onednn {
namespace {

using Descriptor = dnnl::memory::desc;

dnnl::memory::data_type type_of(const Tensor& tensor) {
  using Type = dnnl::memory::data_type;
  if (tensor.type() == DataType::kBFloat16) return Type::bf16;
  return tensor.type() == DataType::kInt32 ? Type::s32 : Type::f32;
}

Descriptor describe(const Tensor& tensor) {
  return tensor ? Descriptor(tensor.shape(), type_of(tensor), tensor.strides()) : Descriptor();
}

// By name, because strides alone are ambiguous where a dimension is 1, and oneDNN then falls back to slow code.
Descriptor describe_images(const Tensor& images) {
  return {images.shape(), type_of(images), dnnl::memory::format_tag::nhwc};
}

Descriptor any_layout(const Tensor& tensor) { return {tensor.shape(), type_of(tensor), dnnl::memory::format_tag::any}; }

// oneDNN wants the groups as a dimension of their own.
Tensor grouped(const Tensor& weight, const Tensor& in) {
  const int64_t groups = in.size(1) / weight.size(1);
  if (groups == 1) return weight;
  return weight.viewed_as({groups, weight.size(0) / groups, weight.size(1), weight.size(2), weight.size(3)});
}

// oneDNN counts the gaps between taps.
dnnl::memory::dims gaps(const Window& window) { return {window.dilation[0] - 1, window.dilation[1] - 1}; }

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

dnnl::primitive_attr ending_in(Activation activation, dnnl::post_ops epilogue = {}) {
  dnnl::algorithm function = dnnl::algorithm::eltwise_tanh;
  if (activation == Activation::kRelu) function = dnnl::algorithm::eltwise_relu;
  if (activation == Activation::kSigmoid) function = dnnl::algorithm::eltwise_logistic;
  if (activation != Activation::kNone) epilogue.append_eltwise(function, 0, 0);
  dnnl::primitive_attr attributes = user_scratchpad();
  attributes.set_post_ops(epilogue);
  return attributes;
}

dnnl::convolution_forward::primitive_desc describe_forward(const dnnl::engine& engine, const op::Convolve& op) {
  return {engine,
          dnnl::prop_kind::forward_training,
          dnnl::algorithm::convolution_direct,
          describe_images(op.in),
          any_layout(grouped(op.weight, op.in)),
          describe(op.bias),
          describe_images(op.out),
          dims(op.window.stride),
          gaps(op.window),
          dims(op.window.pad),
          dims(op.window.pad),
          ending_in(op.activation)};
}

// The forward pass that a backward one must be told of.
dnnl::convolution_forward::primitive_desc hint(const dnnl::engine& engine, op::Convolve op, DataType factors) {
  op.in = op.in.as(factors);
  op.weight = op.weight.as(factors);
  op.out = op.out.as(DataType::kFloat32);
  return describe_forward(engine, op);
}

bool has(dnnl::cpu_isa instructions) {
  const auto needed = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

}  // namespace

bool multiplies_bfloat16() { return has(dnnl::cpu_isa::avx512_core_bf16); }
bool has_matrix_units() { return has(dnnl::cpu_isa::avx512_core_amx); }
bool uses_avx512() { return has(dnnl::cpu_isa::avx512_core); }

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
  dnnl::post_ops adding;
  if (op.addend && op.addend.same_view(op.out)) {
    adding.append_sum();
  } else if (op.addend) {
    adding.append_binary(dnnl::algorithm::binary_add, describe(op.addend));
    arguments.emplace(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, sequence.bind(op.addend));
  }
  sequence.add(dnnl::matmul::primitive_desc(sequence.engine(), describe(op.a), describe(op.b), describe(bias),
                                            describe(op.out), ending_in(op.activation, adding)),
               std::move(arguments));
  return sequence.kernel();
}

Kernel compile(const op::Convolve& op) {
  Sequence sequence;
  const auto description = describe_forward(sequence.engine(), op);
  Sequence::Arguments arguments{
      {DNNL_ARG_SRC, sequence.bind_images(op.in)},
      {DNNL_ARG_WEIGHTS, sequence.packed(grouped(op.weight, op.in), description.weights_desc())},
      {DNNL_ARG_DST, sequence.bind_images(op.out)}};
  if (op.bias) arguments.emplace(DNNL_ARG_BIAS, sequence.bind(op.bias));
  sequence.add(description, std::move(arguments));
  return sequence.kernel();
}

Kernel compile(const op::ConvolveInputGradient& op) {
  Sequence sequence;
  const Tensor weight = grouped(op.weight, op.out);
  const dnnl::convolution_backward_data::primitive_desc description(
      sequence.engine(), dnnl::algorithm::convolution_direct, describe_images(op.out), any_layout(weight),
      describe_images(op.gradient), dims(op.window.stride), gaps(op.window), dims(op.window.pad), dims(op.window.pad),
      hint(sequence.engine(), {op.gradient, op.out, op.weight, {}, op.window}, weight.type()), user_scratchpad());
  sequence.add(description, {{DNNL_ARG_DIFF_DST, sequence.bind_images(op.gradient)},
                             {DNNL_ARG_WEIGHTS, sequence.packed(weight, description.weights_desc())},
                             {DNNL_ARG_DIFF_SRC, sequence.bind_images(op.out)}});
  return sequence.kernel();
}

Kernel compile(const op::ConvolveWeightGradient& op) {
  Sequence sequence;
  const op::Convolve forward{op.gradient, op.in, op.weight_gradient, op.bias_gradient, op.window};
  const Tensor weight_gradient = grouped(op.weight_gradient, op.in);
  const dnnl::convolution_backward_weights::primitive_desc description(
      sequence.engine(), dnnl::algorithm::convolution_direct, describe_images(op.in), any_layout(weight_gradient),
      describe(op.bias_gradient), describe_images(op.gradient), dims(op.window.stride), gaps(op.window),
      dims(op.window.pad), dims(op.window.pad), hint(sequence.engine(), forward, op.in.type()), user_scratchpad());
  const dnnl::memory packed_gradient = sequence.scratch(description.diff_weights_desc());
  Sequence::Arguments arguments{{DNNL_ARG_SRC, sequence.bind_images(op.in)},
                                {DNNL_ARG_DIFF_DST, sequence.bind_images(op.gradient)},
                                {DNNL_ARG_DIFF_WEIGHTS, packed_gradient}};
  if (op.bias_gradient) arguments.emplace(DNNL_ARG_DIFF_BIAS, sequence.bind(op.bias_gradient));
  sequence.add(description, std::move(arguments));
  sequence.reorder(packed_gradient, sequence.bind(weight_gradient));
  return sequence.kernel();
}

}  // namespace weft::cpu::onednn
