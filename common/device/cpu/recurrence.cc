// LSTM and GRU. Each task takes some samples through every step, so that no step needs a barrier. The recurrent weight
// is packed once for all.
#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/recurrence.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void pack_weight(const MatrixView& weight, const PackedFactor& packed, Range panels) {
  const Range own{panels.begin * kWidestPanel, std::min(packed.columns, panels.end * kWidestPanel)};
  (packed.rounds ? pack_pairs : pack_block)(weight, {0, packed.depth}, own, packed.panels + own.begin * packed.steps());
}

// c = a weight, or c += a weight, in pieces of the weight that stay in the L1 cache. `room` is for the rows' pairs.
void multiply_packed(const float* a, const PackedFactor& weight, float* c, int64_t rows, Strides strides, float* room) {
  const int64_t depth = weight.steps();
  if (weight.rounds) {
    const int64_t stride = round_up(depth, kWidestVector) + kWidestVector;
    for (int64_t row = 0; row < rows; ++row)
      pair_neighbours(a + row * strides.a_row, weight.depth, room + row * stride);
    a = room;
    strides.a_row = stride;
  }
  constexpr int64_t kDepth = 4096 / kPanel;
  const bool accumulate = strides.accumulate;
  for (int64_t column = 0; column < weight.columns; column += kPanel) {
    for (int64_t k = 0; k < depth; k += kDepth) {
      strides.accumulate = accumulate || k > 0;
      (weight.rounds ? multiply_in_cache<true>
                     : multiply_in_cache<false>)(a + k, weight.panels + column * depth + k * kPanel, c + column, rows,
                                                 std::min(kPanel, weight.columns - column), std::min(kDepth, depth - k),
                                                 strides);
    }
  }
}

// Loads or stores a vector from each of kCount runs of `units`. Missing runs load as zero.
template <int kCount>
HWY_INLINE void load_runs(const float* from, int64_t units, int64_t i, auto lanes, V* values) {
  for (int run = 0; run < kCount; ++run) values[run] = from != nullptr ? lanes.load(from + run * units + i) : splat(0);
}

template <int kCount>
HWY_INLINE void store_runs(const V* values, int64_t units, int64_t i, auto lanes, float* to) {
  for (int run = 0; run < kCount && to != nullptr; ++run) lanes.store(values[run], to + run * units + i);
}

// Samples' steps lie too far apart for the processor to foresee, so each fetches the next sample's.
template <int kCount>
HWY_INLINE void prefetch_runs(const float* from, int64_t units, int64_t i) {
  for (int run = 0; run < kCount && from != nullptr; ++run) __builtin_prefetch(from + run * units + i);
}

// One step of one sample, or null for "none".
HWY_INLINE float* step_of(const Tensor& sequences, int64_t sample, int64_t step) {
  return sequences ? sequences.data() + sample * sequences.strides()[0] + step * sequences.strides()[1] : nullptr;
}

HWY_INLINE bool is_padding(const op::Recurrence& of, int64_t sample, int64_t step) {
  return of.mask && *step_of(of.mask, sample, step) == 0;
}

template <Cell kCell>
void recur_with(const op::Recur& op, const PackedFactor& packed, Range samples, float* scratch) {
  constexpr int kGates = gate_count(kCell);
  const int64_t steps = op.out.size(1);
  const int64_t units = op.out.size(2);
  const int64_t state_size = state_count(kCell) * units;
  const int64_t stride = round_up(kGates * units, kWidestVector) + kWidestVector;

  float* const gates = scratch;
  float* const states = gates + samples.size() * stride;
  if (op.start) {
    std::copy_n(op.start.data() + samples.begin * state_size, samples.size() * state_size, states);
  } else {
    std::fill_n(states, samples.size() * state_size, 0.0F);
  }
  const float* const bias = op.bias.data();
  const float* const peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? steps - 1 - done : done;
    multiply_packed(states, packed, gates, samples.size(), {state_size, 1, kPanel, stride},
                    states + samples.size() * state_size);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      float* const state = states + (sample - samples.begin) * state_size;
      float* const out = step_of(op.out, sample, step);
      if (op.previous) std::copy_n(state, units, step_of(op.previous, sample, step));
      if (is_padding(op.of, sample, step)) {
        std::fill_n(out, units, 0.0F);
        continue;
      }
      const float* const projected = step_of(op.projected, sample, step);
      float* const kept = step_of(op.saved, sample, step);
      const int64_t next = std::min(sample + 1, samples.end - 1);
      const float* const next_projected = step_of(op.projected, next, step);
      const float* const next_kept = step_of(op.saved, next, step);
      for_each_vector({0, units}, [&](int64_t i, auto lanes) {
        prefetch_runs<kGates>(next_projected, units, i);
        prefetch_runs<kGates + 1>(next_kept, units, i);
        V x[kGates];
        V h[kGates];
        V saved[kGates + 1];
        load_runs<kGates>(gates + (sample - samples.begin) * stride, units, i, lanes, h);
        load_runs<kGates>(bias, units, i, lanes, x);
        for (int gate = 0; gate < kGates; ++gate) h[gate] += x[gate];
        load_runs<kGates>(projected, units, i, lanes, x);
        V result = lanes.load(state + i);
        if constexpr (kCell == Cell::kLstm) {
          V peepholes[3];
          load_runs<3>(peephole_weights, units, i, lanes, peepholes);
          V cell = lanes.load(state + units + i);
          result = lstm_step(x, h, peepholes, cell, saved);
          lanes.store(cell, state + units + i);
        } else {
          result = gru_step(x, h, result, saved);
        }
        lanes.store(result, state + i);
        lanes.store(result, out + i);
        store_runs<kGates + 1>(saved, units, i, lanes, kept);
      });
    }
  }
  if (op.end) std::copy_n(states, samples.size() * state_size, op.end.data() + samples.begin * state_size);
}

template <Cell kCell>
void recur_gradient_with(const op::RecurGradient& op, const PackedFactor& packed, Range samples, float* scratch) {
  constexpr int kGates = gate_count(kCell);
  const int64_t steps = op.gradient.size(1);
  const int64_t units = op.gradient.size(2);
  const int64_t padded = round_up(units, kWidestVector);
  // Each sample has its state's gradient and then a copy of the gates', whose own rows would share cache sets.
  const int64_t stride = 2 * padded + round_up(kGates * units, kWidestVector) + kWidestVector;

  std::fill_n(scratch, samples.size() * stride, 0.0F);
  const float* const peephole_weights = op.of.peepholes.data();
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t step = op.of.reversed ? done : steps - 1 - done;
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      float* const flowing = scratch + (sample - samples.begin) * stride;
      float* const gates = flowing + 2 * padded;
      float* const projected = step_of(op.projected_gradient, sample, step);
      float* const hidden = step_of(op.hidden_gradient, sample, step);
      float* const terms = step_of(op.peephole_terms, sample, step);
      if (is_padding(op.of, sample, step)) {
        for (float* zeroed : {gates, projected, hidden})
          std::fill_n(zeroed, zeroed != nullptr ? kGates * units : 0, 0.0F);
        std::fill_n(terms, terms != nullptr ? 3 * units : 0, 0.0F);
        continue;
      }
      const float* const arriving = step_of(op.gradient, sample, step);
      const float* const kept = step_of(op.saved, sample, step);
      const float* const previous = step_of(op.previous, sample, step);
      const int64_t next = std::min(sample + 1, samples.end - 1);
      const float* const next_arriving = step_of(op.gradient, next, step);
      const float* const next_kept = step_of(op.saved, next, step);
      const float* const next_projected = step_of(op.projected_gradient, next, step);
      for_each_vector({0, units}, [&](int64_t i, auto lanes) {
        prefetch_runs<1>(next_arriving, units, i);
        prefetch_runs<kGates + 1>(next_kept, units, i);
        prefetch_runs<kGates>(next_projected, units, i);
        V x[kGates];
        V saved[kGates + 1];
        load_runs<kGates + 1>(kept, units, i, lanes, saved);
        const V gradient = lanes.load(arriving + i) + lanes.load(flowing + i);
        if constexpr (kCell == Cell::kLstm) {
          V peepholes[3];
          V peephole_terms[3];
          load_runs<3>(peephole_weights, units, i, lanes, peepholes);
          V cell_gradient = lanes.load(flowing + padded + i);
          lstm_step_gradient(gradient, saved, peepholes, cell_gradient, x, peephole_terms);
          lanes.store(splat(0), flowing + i);
          lanes.store(cell_gradient, flowing + padded + i);
          store_runs<3>(peephole_terms, units, i, lanes, terms);
          store_runs<kGates>(x, units, i, lanes, gates);
        } else {
          V h[kGates];
          lanes.store(gru_step_gradient(gradient, saved, lanes.load(previous + i), x, h), flowing + i);
          store_runs<kGates>(h, units, i, lanes, gates);
          store_runs<kGates>(h, units, i, lanes, hidden);
        }
        store_runs<kGates>(x, units, i, lanes, projected);
      });
    }
    if (done + 1 < steps)
      multiply_packed(scratch + 2 * padded, packed, scratch, samples.size(), {stride, 1, kPanel, stride, true},
                      scratch + samples.size() * stride);
  }
}

void recur(const op::Recur& op, const PackedFactor& packed, Range samples, float* scratch) {
  (op.of.cell == Cell::kLstm ? recur_with<Cell::kLstm> : recur_with<Cell::kGru>)(op, packed, samples, scratch);
}

void recur_gradient(const op::RecurGradient& op, const PackedFactor& packed, Range samples, float* scratch) {
  (op.of.cell == Cell::kLstm ? recur_gradient_with<Cell::kLstm> : recur_gradient_with<Cell::kGru>)(op, packed, samples,
                                                                                                   scratch);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(pack_weight);
HWY_EXPORT(recur);
HWY_EXPORT(recur_gradient);

namespace {

// `factor` is the recurrent weight as the steps multiply by it.
template <class Op>
Kernel over_samples(const Op& op, const Tensor& factor, const Tensor& sequences,
                    void (*body)(const Op&, const PackedFactor&, Range, float*), bool rounds) {
  const int64_t depth = factor.size(0);
  const int64_t panels = ceil_div(factor.size(1), kWidestPanel);
  const int64_t packed_floats = panels * kWidestPanel * depth;
  const int64_t samples = sequences.size(0);
  const int tasks =
      static_cast<int>(std::min<int64_t>(samples, threads_for(sequences.count() * sequences.size(2) / 8)));
  const int64_t task_floats = ceil_div(samples, tasks) * 10 * round_up(sequences.size(2), kWidestVector);
  const auto launch = [=](std::byte* scratch) {
    const PackedFactor packed{reinterpret_cast<float*>(scratch), depth, factor.size(1), rounds};
    const MatrixView weight{factor.data(), sequences.size(2), std::is_same_v<Op, op::Recur>};
    parallel_for(panels, kWidestPanel * depth,
                 [&](Range own) { HWY_DYNAMIC_DISPATCH(pack_weight)(weight, packed, own); });
    run_tasks(tasks, [&](int task) {
      body(op, packed, even_part(samples, tasks, task), packed.panels + packed_floats + task * task_floats);
    });
  };
  return {launch, (packed_floats + tasks * task_floats) * sizeof(float)};
}

Kernel compile_steps(const op::Recur& op, bool rounds) {
  return over_samples(op, op.of.weight.transposed(), op.out, HWY_DYNAMIC_POINTER(recur), rounds);
}

Kernel compile_steps(const op::RecurGradient& op, bool rounds) {
  return over_samples(op, op.of.weight, op.gradient, HWY_DYNAMIC_POINTER(recur_gradient), rounds);
}

}  // namespace

Kernel compile(const op::Recur& op) { return compile_steps(op, false); }
Kernel compile(const op::RecurGradient& op) { return compile_steps(op, false); }
Kernel compile_in_bfloat16(const op::Recur& op) { return compile_steps(op, true); }
Kernel compile_in_bfloat16(const op::RecurGradient& op) { return compile_steps(op, true); }

}  // namespace weft::cpu
#endif
