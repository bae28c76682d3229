#include "worker/layers/catalog.h"

namespace weft {
namespace {

// The parameters are each projection's weight and perhaps its bias: queries, keys and values as one or, with fewer key
// heads, as three; and then the output's.
class Attention final : public Layer {
 public:
  Attention(proto::Attention config, int64_t head_size, size_t projections)
      : config_(std::move(config)), head_size_(head_size), projections_(projections) {}

  // Keeps the queries, keys and values as they were scored, the mixed values, and the softmaxes' denominators.
  void forward(Call& call, Script& script) const override {
    const Tensor& x = call.inputs[0];
    const std::vector<Tensor> projected = new_projections(call);
    for (size_t i = 0; i < projections_; ++i) write_linear(script, projected[i], linear(x, call.weights, i));
    call.saved = split(projected);
    for (size_t i = 0; config_.rotary() && i < 2; ++i) {
      const Tensor turned(call.saved[i].shape());
      script.emplace_back(
          op::Rotate{turned, call.saved[i], head_size_, config_.rotary_base(), false, call.times, call.whole[1]});
      call.saved[i] = turned;
    }
    const Tensor mixed(call.saved[0].shape());
    const Tensor log_sums = call.has_backward ? Tensor({x.size(0), mixed.size(2) / head_size_, x.size(1)}) : Tensor();
    script.emplace_back(op::Attend{mixed, log_sums, call.times ? remembered_heads(call, script) : heads(call)});
    call.saved.insert(call.saved.end(), {mixed, log_sums});
    write_linear(script, call.outputs[0], linear(mixed, call.weights, projections_));
  }

  void backward(Call& call, Script& script) const override {
    const Tensor& mixed = call.saved[3];
    const Tensor mixed_gradient = Tensor::like(mixed);
    write_linear_gradients(script, linear(mixed_gradient, call.weight_gradients, projections_),
                           call.output_gradients[0], linear(mixed, call.weights, projections_));
    const std::vector<Tensor> projected = new_projections(call);
    const std::vector<Tensor> places = split(projected);
    std::vector<Tensor> gradients = places;
    for (size_t i = 0; config_.rotary() && i < 2; ++i) gradients[i] = Tensor(places[i].shape());
    script.emplace_back(op::AttendGradient{gradients[0], gradients[1], gradients[2], mixed_gradient, mixed,
                                           call.saved[4], heads(call)});
    for (size_t i = 0; config_.rotary() && i < 2; ++i) {
      script.emplace_back(op::Rotate{places[i], gradients[i], head_size_, config_.rotary_base(), true});
    }
    GradientSum sum(call.input_gradients[0]);
    for (size_t i = 0; i < projections_; ++i) {
      write_linear_gradients(script, linear(sum.new_term(), call.weight_gradients, i), projected[i],
                             linear(call.inputs[0], call.weights, i));
      sum.add_term(script);
    }
  }

 private:
  Linear linear(const Tensor& x, const std::vector<Tensor>& parameters, size_t projection) const {
    if (!config_.use_bias()) return {x, parameters[projection]};
    return {x, parameters[2 * projection], parameters[2 * projection + 1]};
  }

  std::vector<Tensor> new_projections(const Call& call) const {
    const Tensor& x = call.inputs[0];
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < projections_; ++i) {
      tensors.emplace_back(Shape{x.size(0), x.size(1), linear(x, call.weights, i).weight.count() / x.size(2)});
    }
    return tensors;
  }

  static std::vector<Tensor> split(const std::vector<Tensor>& projected) {
    if (projected.size() == 3) return projected;
    const int64_t width = projected[0].size(2) / 3;
    std::vector<Tensor> thirds;
    for (int64_t i = 0; i < 3; ++i) thirds.push_back(projected[0].slice(2, {i * width, (i + 1) * width}));
    return thirds;
  }

  op::Heads heads(const Call& call) const {
    return {call.saved[0], call.saved[1], call.saved[2], mask_in(call), head_size_, config_.causal()};
  }

  // Adds the stretch's keys, values and mask to those of the earlier steps.
  op::Heads remembered_heads(const Call& call, Script& script) const {
    op::Heads all = heads(call);
    all.times = call.times;
    const std::array remembered{&all.key, &all.value, &all.mask};
    for (size_t i = 0; i < call.memories.size(); ++i) {
      const Tensor& memory = call.memories[i];
      const Tensor dense(remembered[i]->shape());
      script.emplace_back(op::Copy{dense, *remembered[i]});
      script.emplace_back(op::ScatterRows{memory, dense.rows(memory.size(1)), {call.times}, false});
      Shape shape = dense.shape();
      shape[1] = memory.size(0);
      *remembered[i] = memory.viewed_as(shape);
    }
    return all;
  }

  proto::Attention config_;
  int64_t head_size_;
  size_t projections_;
};

}  // namespace

LayerDefinition define_attention(const LayerRequest& request) {
  const proto::Attention& config = request.config.attention();
  require_field(config, "heads", request.title, "4");
  for (const char* field : {"heads", "key_value_heads", "rotary_base"}) check_number(config, field, 1, kMaxElements);
  const Shape& shape = request.sequences();
  const int64_t width = shape[2];
  const int64_t head_size = width / config.heads();
  const int64_t key_heads = config.has_key_value_heads() ? config.key_value_heads() : config.heads();
  if (width % config.heads() != 0) {
    throw FieldError(config, "heads", "heads is {}, which does not divide the input's {} features", config.heads(),
                     width);
  }
  if (config.heads() % key_heads != 0) {
    throw FieldError(config, "key_value_heads", "key_value_heads is {}, which does not divide the {} heads", key_heads,
                     config.heads());
  }
  if (config.rotary() && head_size % 2 != 0) {
    throw FieldError(config, "rotary", "rotary turns pairs of features, but each head has {}", head_size);
  }

  const bool packed = key_heads == config.heads();
  LayerDefinition definition{
      .layer = std::make_shared<Attention>(config, head_size, packed ? 1 : 3),
      .output = {shape},
      .reads_mask = request.has_mask(),
      .products = static_cast<double>(shape[1] * width) *
                  static_cast<double>(2 * (width + key_heads * head_size) + (config.causal() ? 1 : 2) * shape[1])};
  if (config.causal()) {
    definition.remembers.emplace(2, key_heads * head_size);
    if (definition.reads_mask) definition.remembers->push_back(1);
  }
  Sharding by_head{proto::Partition::OUTPUT, Sharding::kWhole, Sharding::kPartial, {}, key_heads};
  const auto add = [&](const std::string& prefix, int64_t units, int weight_cut, int bias_cut) {
    definition.parameters.push_back(weight_spec(prefix + "weight", {units, width}));
    by_head.parameters.push_back(weight_cut);
    if (!config.use_bias()) return;
    definition.parameters.push_back(bias_spec(prefix + "bias", units));
    by_head.parameters.push_back(bias_cut);
  };
  if (packed) {
    // A worker's heads are three ranges of rows, which make one box once the thirds are a dimension.
    add("in_proj_", 3 * width, 1, 1);
    definition.parameters[0].piece_shape = {3, width, width};
    if (config.use_bias()) definition.parameters[1].piece_shape = {3, width};
  } else {
    add("q_proj_", width, 0, 0);
    for (const char* prefix : {"k_proj_", "v_proj_"}) add(prefix, key_heads * head_size, 0, 0);
  }
  add("out_proj.", width, 1, Sharding::kFirstPart);
  definition.shardings = by_batch(definition.parameters.size());
  definition.shardings.push_back(by_head);
  return definition;
}

}  // namespace weft
