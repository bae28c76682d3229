#include "common/device/operation.h"

namespace weft {
namespace {

void append(std::vector<Tensor*>& list, std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) list.push_back(&tensor);
}

Operands list(op::Copy& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::SumRows& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::Activate& o) { return {{&o.in}, {&o.out}}; }
Operands list(op::ActivationGradient& o) { return {{&o.gradient, &o.y}, {&o.out}}; }
Operands list(op::Convolve& o) { return {{&o.in, &o.weight, &o.bias}, {&o.out}}; }
Operands list(op::ConvolveInputGradient& o) { return {{&o.gradient, &o.weight}, {&o.out}}; }
Operands list(op::ConvolveWeightGradient& o) { return {{&o.gradient, &o.in}, {&o.weight_gradient, &o.bias_gradient}}; }
Operands list(op::Pool& o) { return {{&o.in}, {&o.out, &o.choices}}; }
Operands list(op::PoolGradient& o) { return {{&o.gradient, &o.choices}, {&o.out}}; }
Operands list(op::SoftmaxLoss& o) { return {{&o.logits, &o.labels, &o.scale}, {&o.totals, &o.gradient}}; }

Operands list(op::Sum& o) {
  Operands operands{{}, {&o.out}};
  append(operands.reads, o.terms);
  return operands;
}

Operands list(op::Update& o) {
  Operands operands{{&o.scalars}, {&o.value}};
  append(operands.reads, o.shares);
  append(operands.writes, o.state);
  return operands;
}

Operands list(op::Matmul& o) {
  Operands operands = o.update ? list(*o.update) : Operands{{}, {&o.out}};
  operands.reads.insert(operands.reads.end(), {&o.a, &o.b, &o.bias});
  return operands;
}

}  // namespace

Operands operands_of(Operation& operation) {
  return std::visit([](auto& alternative) { return list(alternative); }, operation);
}

}  // namespace weft
