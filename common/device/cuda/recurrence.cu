// LSTM and GRU: for each step, one product with the recurrent weight and one kernel for the cells.
#include "common/device/cuda/products.h"
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

// One unit of one sample. Its numbers lie `units` apart. Null stands for zeros, and for what is not wanted.
struct Unit {
  WEFT_FUNCTOR Unit(int64_t i, int64_t count) : sample(i / count), index(i % count), units(count) {}

  template <int kCount>
  WEFT_FUNCTOR void load(const float* from, float* values) const {
    for (int run = 0; run < kCount; ++run) values[run] = from != nullptr ? from[run * units + index] : 0;
  }
  template <int kCount>
  WEFT_FUNCTOR void store(const float* values, float* to) const {
    for (int run = 0; run < kCount && to != nullptr; ++run) to[run * units + index] = values[run];
  }

  int64_t sample, index, units;
};

// Copies the numbers, or with none clears them.
void fill(Launcher& launcher, float* to, const float* from, int64_t count) {
  for_each(launcher, count, [=] __device__(int64_t i) { to[i] = from != nullptr ? from[i] : 0; });
}

template <Cell kCell>
void recur(Launcher& launcher, const op::Recur& op) {
  constexpr int kGates = gate_count(kCell);
  constexpr int kStates = state_count(kCell);
  const int64_t samples = op.out.size(0);
  const int64_t steps = op.out.size(1);
  const int64_t units = op.out.size(2);
  float* states = launcher.take(samples * kStates * units);
  float* gates = launcher.take(samples * kGates * units);
  fill(launcher, states, op.start.data(), samples * kStates * units);
  const Product product{.rows = samples,
                        .columns = kGates * units,
                        .depth = units,
                        .a = {states, kStates * units},
                        .b = {op.of.weight, units, true},
                        .out = {gates, kGates * units},
                        .loose = launcher.bfloat16};
  const Sequences out(op.out), previous(op.previous), kept(op.saved), projected(op.projected), mask(op.of.mask);
  const float* bias = op.bias.data();
  const float* peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? steps - 1 - done : done;
    launcher.products.multiply(launcher, product);
    for_each(launcher, samples * units, [=] __device__(int64_t i) {
      const Unit unit(i, units);
      // The output, and an LSTM's cell.
      float state[2] = {};
      unit.load<kStates>(states + unit.sample * kStates * units, state);
      unit.store<1>(state, previous.at(unit.sample, step));
      if (mask.hides(unit.sample, step)) {
        out.at(unit.sample, step)[unit.index] = 0;
        return;
      }
      float x[4] = {}, h[4] = {}, saved[5] = {}, peepholes[3] = {};
      unit.load<kGates>(gates + unit.sample * kGates * units, h);
      unit.load<kGates>(bias, x);
      for (int gate = 0; gate < kGates; ++gate) h[gate] += x[gate];
      unit.load<kGates>(projected.at(unit.sample, step), x);
      unit.load<3>(peephole_weights, peepholes);
      state[0] = kCell == Cell::kLstm ? lstm_step(x, h, peepholes, state[1], saved) : gru_step(x, h, state[0], saved);
      unit.store<kStates>(state, states + unit.sample * kStates * units);
      unit.store<1>(state, out.at(unit.sample, step));
      unit.store<kGates + 1>(saved, kept.at(unit.sample, step));
    });
  }
  if (op.end) fill(launcher, op.end.data(), states, op.end.count());
}

template <Cell kCell>
void recur_gradient(Launcher& launcher, const op::RecurGradient& op) {
  constexpr int kGates = gate_count(kCell);
  constexpr int kStates = state_count(kCell);
  const int64_t samples = op.gradient.size(0);
  const int64_t steps = op.gradient.size(1);
  const int64_t units = op.gradient.size(2);
  // The state's gradient, and that of its part of the gates.
  float* states = launcher.take(samples * kStates * units);
  float* gates = launcher.take(samples * kGates * units);
  fill(launcher, states, nullptr, samples * kStates * units);
  const Product product{.rows = samples,
                        .columns = units,
                        .depth = kGates * units,
                        .a = {gates, kGates * units},
                        .b = {op.of.weight, units},
                        .out = {states, kStates * units},
                        .addend = states,
                        .loose = launcher.bfloat16};
  const Sequences projected(op.projected_gradient), hidden(op.hidden_gradient), all_terms(op.peephole_terms);
  const Sequences arriving(op.gradient), previous(op.previous), kept(op.saved), mask(op.of.mask);
  const float* peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? done : steps - 1 - done;
    for_each(launcher, samples * units, [=] __device__(int64_t i) {
      const Unit unit(i, units);
      float x[4] = {}, h[4] = {}, terms[3] = {};
      if (!mask.hides(unit.sample, step)) {
        float state[2] = {}, saved[5] = {}, peepholes[3] = {};
        unit.load<kStates>(states + unit.sample * kStates * units, state);
        unit.load<kGates + 1>(kept.at(unit.sample, step), saved);
        unit.load<3>(peephole_weights, peepholes);
        const float gradient = arriving.at(unit.sample, step)[unit.index] + state[0];
        const float before = previous.at(unit.sample, step)[unit.index];
        state[0] = kCell == Cell::kGru ? gru_step_gradient(gradient, saved, before, x, h) : 0;
        if (kCell == Cell::kLstm) lstm_step_gradient(gradient, saved, peepholes, state[1], x, terms);
        unit.store<kStates>(state, states + unit.sample * kStates * units);
      }
      unit.store<kGates>(x, projected.at(unit.sample, step));
      unit.store<kGates>(h, hidden.at(unit.sample, step));
      unit.store<kGates>(kCell == Cell::kLstm ? x : h, gates + unit.sample * kGates * units);
      unit.store<3>(terms, all_terms.at(unit.sample, step));
    });
    if (done + 1 < steps) launcher.products.multiply(launcher, product);
  }
}

}  // namespace

void launch(Launcher& launcher, const op::Recur& op) {
  (op.of.cell == Cell::kLstm ? recur<Cell::kLstm> : recur<Cell::kGru>)(launcher, op);
}

void launch(Launcher& launcher, const op::RecurGradient& op) {
  (op.of.cell == Cell::kLstm ? recur_gradient<Cell::kLstm> : recur_gradient<Cell::kGru>)(launcher, op);
}

}  // namespace weft::cuda
