#include "worker/layers/catalog.h"

namespace weft {
namespace {

// A *sweep* is one direction of one of the stacked layers. Sweeps are numbered layer by layer.
class Recurrent final : public Layer {
 public:
  Recurrent(const proto::Recurrent& config, Cell cell)
      : config_(config), cell_(cell), directions_(config.bidirectional() ? 2 : 1) {}

  // Keeps, for each sweep, its input, the outputs that its steps began with, and their gates.
  void forward(Call& call, Script& script) const override {
    Tensor x = call.inputs[0];
    for (int layer = 0; layer < config_.layers(); ++layer) {
      const Tensor y = layer + 1 == config_.layers() ? call.outputs[0] : Tensor::like(call.outputs[0]);
      for (int direction = 0; direction < directions_; ++direction) {
        const Parameters own = parameters_of(call.weights, layer * directions_ + direction);
        const Tensor projected = for_each_step(x, gate_count(cell_));
        write_linear(script, projected, {x, own.input_weight, own.input_bias});
        const Tensor previous = call.has_backward ? for_each_step(x, 1) : Tensor();
        const Tensor gates = call.has_backward ? for_each_step(x, saved_count(cell_)) : Tensor();
        const Tensor end = own.state ? call.next_states.emplace_back(own.state.shape()) : Tensor();
        script.emplace_back(op::Recur{side_of(y, direction), previous, gates, end, projected, own.hidden_bias,
                                      own.state, recurrence(call, own, direction)});
        call.saved.insert(call.saved.end(), {x, previous, gates});
      }
      x = y;
    }
  }

  void backward(Call& call, Script& script) const override {
    Tensor gradient = call.output_gradients[0];
    for (int layer = config_.layers() - 1; layer >= 0; --layer) {
      Tensor below = layer > 0 ? Tensor::like(gradient) : call.input_gradients[0];
      GradientSum sum(below);
      for (int direction = 0; direction < directions_; ++direction) {
        const int sweep = layer * directions_ + direction;
        const Parameters own = parameters_of(call.weights, sweep);
        const Parameters wanted = parameters_of(call.weight_gradients, sweep);
        const Tensor& x = call.saved[3 * sweep];
        const Tensor& previous = call.saved[3 * sweep + 1];
        const Tensor projected = for_each_step(x, gate_count(cell_));
        const Tensor hidden = cell_ == Cell::kGru ? Tensor::like(projected) : Tensor();
        const Tensor terms = wanted.peepholes ? for_each_step(x, 3) : Tensor();
        script.emplace_back(op::RecurGradient{projected, hidden, terms, side_of(gradient, direction), previous,
                                              call.saved[3 * sweep + 2], recurrence(call, own, direction)});
        write_linear_gradients(script, {sum.new_term(), wanted.input_weight, wanted.input_bias}, projected,
                               {x, own.input_weight});
        sum.add_term(script);
        write_linear_gradients(script, {{}, wanted.hidden_weight, wanted.hidden_bias}, hidden ? hidden : projected,
                               {previous, own.hidden_weight});
        if (terms) script.emplace_back(op::SumRows{wanted.peepholes, terms.rows()});
      }
      gradient = below;
    }
    call.input_gradients[0] = gradient;
  }

  // In the order of Parameters.
  std::vector<ParameterSpec> specs(const Shape& input) const {
    const int64_t units = config_.units();
    const int64_t gates = gate_count(cell_) * units;
    std::vector<ParameterSpec> all;
    for (int sweep = 0; sweep < config_.layers() * directions_; ++sweep) {
      const std::string suffix = fmt::format("_l{}{}", sweep / directions_, sweep % directions_ == 1 ? "_reverse" : "");
      all.push_back(weight_spec("weight_ih" + suffix, {gates, sweep < directions_ ? input[2] : directions_ * units}));
      all.push_back(weight_spec("weight_hh" + suffix, {gates, units}));
      if (config_.use_bias()) {
        all.push_back(bias_spec("bias_ih" + suffix, gates));
        // An open forget gate lets early gradients through.
        if (cell_ == Cell::kLstm) all.back().ones = {units, 2 * units};
        all.push_back(bias_spec("bias_hh" + suffix, gates));
      }
      if (config_.peepholes()) all.push_back(weight_spec("weight_peephole" + suffix, {3, units}));
      if (config_.carry_state()) {
        all.push_back({"state" + suffix, {input[0], state_count(cell_) * units}, ParameterSpec::Role::kCarriedState});
      }
    }
    return all;
  }

 private:
  struct Parameters {
    Tensor input_weight, hidden_weight, input_bias, hidden_bias, peepholes, state;
  };

  Parameters parameters_of(const std::vector<Tensor>& all, int sweep) const {
    auto next = all.begin() + sweep * std::ssize(all) / (config_.layers() * directions_);
    const auto take = [&](bool present) { return present ? *next++ : Tensor(); };
    return {take(true),
            take(true),
            take(config_.use_bias()),
            take(config_.use_bias()),
            take(config_.peepholes()),
            take(config_.carry_state())};
  }

  Tensor for_each_step(const Tensor& x, int64_t runs) const {
    return Tensor({x.size(0), x.size(1), runs * config_.units()});
  }

  Tensor side_of(const Tensor& both, int direction) const {
    return both.slice(2, {direction * config_.units(), (direction + 1) * config_.units()});
  }

  op::Recurrence recurrence(const Call& call, const Parameters& own, int direction) const {
    return {own.hidden_weight, own.peepholes, mask_in(call), cell_, direction == 1};
  }

  proto::Recurrent config_;
  Cell cell_;
  int directions_;
};

}  // namespace

LayerDefinition define_recurrent(const LayerRequest& request) {
  const bool is_lstm = request.config.has_lstm();
  const proto::Recurrent& config = is_lstm ? request.config.lstm() : request.config.gru();
  require_field(config, "units", request.title, "128");
  check_number(config, "units", 1, 1 << 20);
  check_number(config, "layers", 1, 256);
  if (config.peepholes() && !is_lstm)
    throw FieldError(config, "peepholes", "a gru has no cell to peep at; use an lstm");
  if (config.carry_state() && config.bidirectional()) {
    throw FieldError(config, "carry_state",
                     "a bidirectional layer cannot carry state, since its reverse would need the next batch's");
  }
  const Shape& shape = request.sequences();
  const auto layer = std::make_shared<Recurrent>(config, is_lstm ? Cell::kLstm : Cell::kGru);
  LayerDefinition definition{.layer = layer,
                             .output = {{shape[0], shape[1], config.units() * (config.bidirectional() ? 2 : 1)}},
                             .parameters = layer->specs(shape),
                             .reads_mask = request.has_mask()};
  definition.shardings = by_batch(definition.parameters.size());
  if (config.carry_state()) definition.remembers.emplace();
  for (const ParameterSpec& spec : definition.parameters) {
    if (spec.role == ParameterSpec::Role::kWeight)
      definition.products += static_cast<double>(shape[1] * element_count(spec.shape));
  }
  return definition;
}

}  // namespace weft
