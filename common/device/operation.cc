#include "common/device/operation.h"

#include <cmath>

namespace weft {
namespace {

void append(std::vector<Tensor*>& list, std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) list.push_back(&tensor);
}

Operands with(op::ChannelScaling& o, Operands operands) {
  operands.reads.insert(operands.reads.end(), {&o.in, &o.mean, &o.variance, &o.weight});
  return operands;
}

Operands with(op::Prelude& o, Operands operands) {
  operands.reads.insert(operands.reads.end(), {&o.addend, &o.y});
  operands.writes.insert(operands.writes.end(), {&o.exact, &o.rounded});
  return operands;
}

Operands with(op::Heads& o, Operands operands) {
  operands.reads.insert(operands.reads.end(), {&o.query, &o.key, &o.value, &o.mask, &o.times});
  return operands;
}

Operands with(op::Recurrence& o, Operands operands) {
  operands.reads.insert(operands.reads.end(), {&o.weight, &o.peepholes, &o.mask});
  return operands;
}

Operands list(op::Copy& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::SumRows& o) { return with(o.prelude, {{&o.in}, {&o.out}}); }
Operands list(op::Activate& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::ActivationGradient& o) { return {{&o.gradient, &o.y}, {&o.out}}; }
Operands list(op::Convolve& o) { return {{&o.in, &o.weight, &o.bias}, {&o.out}}; }
Operands list(op::ConvolveInputGradient& o) { return {{&o.gradient, &o.weight}, {&o.out}}; }
Operands list(op::ConvolveWeightGradient& o) { return {{&o.gradient, &o.in}, {&o.weight_gradient, &o.bias_gradient}}; }
Operands list(op::Pool& o) { return {{&o.in, &o.input_bias}, {&o.out, &o.choices}}; }
Operands list(op::PoolGradient& o) { return {{&o.gradient, &o.choices}, {&o.out}}; }
Operands list(op::AddRow& o) { return {{&o.in, &o.row}, {&o.out}}; }
Operands list(op::SumSquares& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::Multiply& o) { return {{&o.a, &o.b}, {&o.out}}; }
Operands list(op::Dropout& o) { return {{&o.in, &o.step}, {&o.out}}; }
Operands list(op::ChannelMoments& o) { return {{&o.in}, {&o.moments}}; }
Operands list(op::NormaliseChannels& o) { return with(o.of, {{&o.bias, &o.addend}, {&o.out, &o.rounded}}); }
Operands list(op::ChannelGradientSums& o) { return with(o.prelude, with(o.of, {{&o.gradient}, {&o.sums}})); }
Operands list(op::NormaliseChannelsGradient& o) { return with(o.of, {{&o.gradient, &o.sums}, {&o.out}}); }
Operands list(op::NormaliseRows& o) { return {{&o.in, &o.weight, &o.bias}, {&o.out, &o.scales}}; }
Operands list(op::LocalResponse& o) { return {{&o.in, &o.gradient}, {&o.out}}; }
Operands list(op::Softmax& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::SoftmaxGradient& o) { return {{&o.gradient, &o.y}, {&o.out}}; }
Operands list(op::GatherRows& o) { return {{&o.table, &o.rows.ids}, {&o.out}}; }
Operands list(op::ScatterRows& o) { return {{&o.values, &o.rows.ids}, {&o.table}}; }
Operands list(op::MergeRows& o) { return {{&o.values, &o.rows.ids}, {&o.merged_ids, &o.merged}}; }
Operands list(op::PoolSteps& o) { return {{&o.in, &o.mask}, {&o.out}}; }
Operands list(op::Rotate& o) { return {{&o.in, &o.times}, {&o.out}}; }
Operands list(op::Attend& o) { return with(o.heads, {{}, {&o.out, &o.log_sums}}); }
Operands list(op::SummariseScores& o) { return {{&o.scores, &o.labels}, {&o.summary}}; }
Operands list(op::PointLoss& o) {
  return {{&o.predictions, &o.labels, &o.scale}, {&o.total, &o.gradient, &o.verdicts}};
}

Operands list(op::NormaliseRowsGradient& o) {
  return {{&o.gradient, &o.in, &o.scales, &o.weight}, {&o.out, &o.weight_gradient, &o.bias_gradient}};
}

Operands list(op::AttendGradient& o) {
  return with(o.heads, {{&o.gradient, &o.out, &o.log_sums}, {&o.query_gradient, &o.key_gradient, &o.value_gradient}});
}

Operands list(op::Recur& o) {
  return with(o.of, {{&o.projected, &o.bias, &o.start}, {&o.out, &o.previous, &o.saved, &o.end}});
}

Operands list(op::RecurGradient& o) {
  return with(o.of,
              {{&o.gradient, &o.previous, &o.saved}, {&o.projected_gradient, &o.hidden_gradient, &o.peephole_terms}});
}

Operands list(op::ClassLoss& o) {
  Operands operands{{&o.scores, &o.labels, &o.scale}, {&o.total, &o.gradient, &o.verdicts}};
  append(operands.reads, o.summaries);
  return operands;
}

Operands list(op::PoolMoments& o) {
  Operands operands{{}, {&o.moments}};
  append(operands.reads, o.parts);
  return operands;
}

Operands list(op::Sum& o) {
  Operands operands{{}, {&o.out}};
  append(operands.reads, o.terms);
  return operands;
}

Operands list(op::Update& o) {
  Operands operands{{&o.scalars, &o.squared_norm, &o.rows.ids}, {&o.value}};
  append(operands.reads, o.shares);
  append(operands.writes, o.state);
  return operands;
}

Operands list(op::Matmul& o) {
  Operands operands = o.update ? list(*o.update) : Operands{{}, {&o.out}};
  operands.reads.insert(operands.reads.end(), {&o.a, &o.b, &o.bias, &o.addend});
  return operands;
}

}  // namespace

std::vector<float> op::Rotate::turns() const {
  const int64_t steps = times ? length : in.size(1);
  const int64_t half = head_size / 2;
  std::vector<float> table(steps * head_size);
  for (int64_t i = 0; i < half; ++i) {
    const double speed = (backward ? -1 : 1) * std::pow(base, -static_cast<double>(i) / static_cast<double>(half));
    for (int64_t step = 0; step < steps; ++step) {
      table[step * head_size + i] = static_cast<float>(std::cos(speed * static_cast<double>(step)));
      table[step * head_size + half + i] = static_cast<float>(std::sin(speed * static_cast<double>(step)));
    }
  }
  return table;
}

Operands operands_of(Operation& operation) {
  return std::visit([](auto& alternative) { return list(alternative); }, operation);
}

std::vector<Tensor*> factors_of(Operation& operation) {
  if (auto* o = std::get_if<op::Matmul>(&operation)) return {&o->a, &o->b};
  if (auto* o = std::get_if<op::Convolve>(&operation)) return {&o->in, &o->weight};
  if (auto* o = std::get_if<op::ConvolveInputGradient>(&operation)) return {&o->gradient, &o->weight};
  if (auto* o = std::get_if<op::ConvolveWeightGradient>(&operation)) return {&o->gradient, &o->in};
  // Remembered keys and values would all be rounded again for each new step.
  if (auto* o = std::get_if<op::Attend>(&operation); o != nullptr && !o->heads.times)
    return {&o->heads.query, &o->heads.key, &o->heads.value};
  if (auto* o = std::get_if<op::AttendGradient>(&operation))
    return {&o->heads.query, &o->heads.key, &o->heads.value, &o->gradient, &o->out};
  return {};
}

bool has_bfloat16(Operation operation) {
  const Operands operands = operands_of(operation);
  const auto is_narrow = [](const Tensor* tensor) { return tensor->type() == DataType::kBFloat16; };
  return std::ranges::any_of(operands.reads, is_narrow) || std::ranges::any_of(operands.writes, is_narrow);
}

const char* name_of(const Operation& operation) {
  // clang-format off
  static constexpr std::array kNames{
      "copy", "sum", "sum rows", "add row", "sum squares", "multiply", "activate", "activation gradient", "dropout",
      "update", "matmul", "convolve", "convolution's input gradient", "convolution's weight gradient", "pool",
      "pool gradient", "channel moments", "pool moments", "normalise channels", "channel gradient sums",
      "channel norm gradient", "normalise rows", "row norm gradient", "local response", "softmax", "softmax gradient",
      "gather rows", "scatter rows", "merge rows", "pool steps", "rotate", "attend", "attention gradient", "recur",
      "recurrence gradient", "summarise scores", "class loss", "point loss"};
  // clang-format on
  static_assert(kNames.size() == std::variant_size_v<Operation>);
  const auto* product = std::get_if<op::Matmul>(&operation);
  return product != nullptr && product->update ? "matmul and update" : kNames[operation.index()];
}

}  // namespace weft
