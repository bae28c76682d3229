// LSTM and GRU: for each step, a product with the recurrent weight, and then the cells.
#include "common/device/cuda/products.h"
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

// One unit of one sample. Its numbers lie `units` apart. Null stands for zeros, and for what is not wanted.
struct Unit {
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

// left[sample, depth] times weight[kRuns * units, depth], turned.
template <int kRuns>
struct StepProduct {
  // A crew's share.
  static constexpr int kRows = 4;
  static constexpr int kSamples = kWarp / kRows;
  static constexpr int kUnits = kRows / kRuns;

  // Up to this, a launch for the library would take longer than its tiles save.
  bool is_small() const { return samples * kRuns * units * depth <= int64_t{1} << 25; }

  int64_t samples, units, depth;
  float* weight;
  bool rounds;
};

template <int kRuns, class P, class Finish>
struct SmallStep {
  using Of = StepProduct<kRuns>;

  WEFT_FUNCTOR P::Values factor(const float* row, int64_t i) const {
    const auto values = P{0, 0, i * P::kWidth}.of(row);
    return of.rounds ? lanewise([](float x) { return __bfloat162float(__float2bfloat16_rn(x)); }, values) : values;
  }

  WEFT_FUNCTOR void operator()(const Crew& crew, int64_t share) const {
    const Divisor::Result place = shares_across.divide(share);
    const int64_t first_sample = place.quotient * Of::kSamples;
    const int64_t first_unit = place.remainder * Of::kUnits;
    const float* results = crew.sum_many(of.depth / P::kWidth, [&](int64_t i, float* sums) {
      typename P::Values weights[Of::kRows], terms[Of::kSamples];
      for (int row = 0; row < kRuns * Of::kUnits; ++row) {
        const int64_t unit = std::min(first_unit + row / kRuns, of.units - 1);
        weights[row] = factor(of.weight + (row % kRuns * of.units + unit) * of.depth, i);
      }
      for (int sample = 0; sample < Of::kSamples; ++sample)
        terms[sample] = factor(left + std::min(first_sample + sample, of.samples - 1) * stride, i);
      for (int at = 0; at < kWarp; ++at) {
        for (int lane = 0; lane < P::kWidth && at % Of::kRows < kRuns * Of::kUnits; ++lane)
          sums[at] += terms[at / Of::kRows][lane] * weights[at % Of::kRows][lane];
      }
    });
    crew.each(Of::kSamples * Of::kUnits, [&](int64_t i) {
      const Unit unit{first_sample + i / Of::kUnits, first_unit + i % Of::kUnits, of.units};
      if (unit.sample < of.samples && unit.index < of.units) finish(unit, results + i * (Of::kRows / Of::kUnits));
    });
  }

  Of of;
  const float* left;
  int64_t stride;
  Divisor shares_across;
  Finish finish;
};

template <int kRuns, class Finish>
struct LargeStep {
  WEFT_FUNCTOR void operator()(int64_t i) const {
    const Unit unit{i / units, i % units, units};
    float own[kRuns];
    unit.load<kRuns>(sums + unit.sample * kRuns * units, own);
    finish(unit, own);
  }

  const float* sums;
  int64_t units;
  Finish finish;
};

// Calls finish(unit, its kRuns results) for each unit of each sample. `room` holds the results of a large product.
template <int kRuns, class Finish>
void multiply(Launcher& launcher, const StepProduct<kRuns>& of, float* left, int64_t stride, float* room,
              Finish finish) {
  using Of = StepProduct<kRuns>;
  if (!of.is_small()) {
    Product product{
        of.samples, kRuns * of.units, of.depth, {left, stride}, {of.weight, of.depth, true}, {room, kRuns * of.units}};
    product.loose = of.rounds;
    launcher.products.multiply(launcher, product);
    return for_each(launcher, of.samples * of.units, LargeStep<kRuns, Finish>{room, of.units, finish});
  }
  const int64_t across = ceil_div(of.units, Of::kUnits);
  with_widest_piece(launcher, of.depth, [&]<class P>(P) {
    for_each_row(launcher, ceil_div(of.samples, Of::kSamples) * across, Of::kSamples * of.depth / P::kWidth,
                 SmallStep<kRuns, P, Finish>{of, left, stride, across, finish});
  });
}

template <Cell kCell>
void recur(Launcher& launcher, const op::Recur& op) {
  constexpr int kGates = gate_count(kCell);
  constexpr int kStates = state_count(kCell);
  const int64_t samples = op.out.size(0);
  const int64_t steps = op.out.size(1);
  const int64_t units = op.out.size(2);
  // A step reads the first, and writes the second.
  float* states = launcher.take(samples * kStates * units);
  float* next_states = launcher.take(samples * kStates * units);
  float* gates = launcher.take(samples * kGates * units);
  fill(launcher, states, op.start.data(), samples * kStates * units);
  const StepProduct<kGates> product{samples, units, units, op.of.weight.data(), launcher.bfloat16};
  const Sequences out(op.out), previous(op.previous), kept(op.saved), projected(op.projected), mask(op.of.mask);
  const float* bias = op.bias.data();
  const float* peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? steps - 1 - done : done;
    multiply(launcher, product, states, kStates * units, gates, [=] __device__(const Unit& unit, const float* sums) {
      // The output, and an LSTM's cell.
      float state[2] = {};
      float x[4] = {}, h[4] = {}, saved[5] = {}, peepholes[3] = {};
      unit.load<kStates>(states + unit.sample * kStates * units, state);
      unit.load<kGates>(bias, h);
      unit.load<kGates>(projected.at(unit.sample, step), x);
      unit.load<3>(peephole_weights, peepholes);
      const bool is_real = !mask.hides(unit.sample, step);
      unit.store<1>(state, previous.at(unit.sample, step));
      for (int gate = 0; gate < kGates; ++gate) h[gate] += sums[gate];
      if (is_real)
        state[0] = kCell == Cell::kLstm ? lstm_step(x, h, peepholes, state[1], saved) : gru_step(x, h, state[0], saved);
      unit.store<kStates>(state, next_states + unit.sample * kStates * units);
      out.at(unit.sample, step)[unit.index] = is_real ? state[0] : 0;
      unit.store<kGates + 1>(saved, kept.at(unit.sample, step));
    });
    std::swap(states, next_states);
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
  // The state's gradient, and that of its part of the gates: of the step that was done last, and of this one.
  float* states = launcher.take(samples * kStates * units);
  float* later_gates = launcher.take(samples * kGates * units);
  float* gates = launcher.take(samples * kGates * units);
  float* room = launcher.take(samples * units);
  fill(launcher, states, nullptr, samples * kStates * units);
  fill(launcher, later_gates, nullptr, samples * kGates * units);
  const StepProduct<1> product{samples, units, kGates * units, launcher.take(op.of.weight.count()), launcher.bfloat16};
  copy(launcher, op.of.weight.shape(), {product.weight, {1, kGates * units}}, {op.of.weight, {units, 1}});
  const Sequences projected(op.projected_gradient), hidden(op.hidden_gradient), all_terms(op.peephole_terms);
  const Sequences arriving(op.gradient), previous(op.previous), kept(op.saved), mask(op.of.mask);
  const float* peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? done : steps - 1 - done;
    multiply(launcher, product, later_gates, kGates * units, room, [=] __device__(const Unit& unit, const float* sum) {
      float state[2] = {}, x[4] = {}, h[4] = {}, terms[3] = {};
      unit.load<kStates>(states + unit.sample * kStates * units, state);
      state[0] += *sum;
      if (!mask.hides(unit.sample, step)) {
        float saved[5] = {}, peepholes[3] = {};
        unit.load<kGates + 1>(kept.at(unit.sample, step), saved);
        unit.load<3>(peephole_weights, peepholes);
        const float gradient = arriving.at(unit.sample, step)[unit.index] + state[0];
        const float before = previous.at(unit.sample, step)[unit.index];
        state[0] = kCell == Cell::kGru ? gru_step_gradient(gradient, saved, before, x, h) : 0;
        if (kCell == Cell::kLstm) lstm_step_gradient(gradient, saved, peepholes, state[1], x, terms);
      }
      unit.store<kStates>(state, states + unit.sample * kStates * units);
      unit.store<kGates>(x, projected.at(unit.sample, step));
      unit.store<kGates>(h, hidden.at(unit.sample, step));
      unit.store<kGates>(kCell == Cell::kLstm ? x : h, gates + unit.sample * kGates * units);
      unit.store<3>(terms, all_terms.at(unit.sample, step));
    });
    std::swap(gates, later_gates);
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
