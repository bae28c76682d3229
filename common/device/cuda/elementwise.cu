// Copies, sums, activations and updates: one pass over memory each.
#include <numeric>

#include "common/device/cuda/tools.cuh"
#include "common/random.h"

namespace weft::cuda {
namespace {

// A copy's dimensions, the one that its result runs along first.
struct Walk {
  struct Dimension {
    int64_t size, to_stride, from_stride;
  };

  Walk(const Shape& shape, const Shape& to, const Shape& from) {
    std::vector<size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t dim) { return to[dim]; });
    for (const size_t dim : order) {
      if (shape[dim] == 1) continue;
      Dimension& last = dimensions[std::max(rank - 1, 0)];
      if (rank > 0 && to[dim] == last.size * last.to_stride && from[dim] == last.size * last.from_stride) {
        last.size *= shape[dim];
      } else {
        dimensions[rank++] = {shape[dim], to[dim], from[dim]};
      }
    }
  }

  Dimension dimensions[kMaxRank] = {};
  int rank = 0;
};

WEFT_FUNCTOR float sum_at(const List<const float*>& terms, int64_t i) {
  float total = 0;
  for (int term = 0; term < terms.size(); ++term) total += terms[term][i];
  return total;
}

template <class Rule>
void update(Launcher& launcher, const op::Update& op, const Rule rule) {
  const List<const float*> shares = addresses_of(launcher, op.shares);
  const UpdateSettings settings = op.settings;
  float* value = op.value.data();
  auto* scalars = op.scalars.data<UpdateScalars>();
  const float* squared_norm = op.squared_norm.data();
  std::array<float*, kMaxUpdateSlots> state{};
  for (size_t slot = 0; slot < op.state.size(); ++slot) state[slot] = op.state[slot].data();
  const int64_t width = op.rows.ids ? op.shares[0].size(1) : 1;
  const RowNames rows(op.rows, op.value.count() / width);
  for_each(launcher, (op.rows.ids ? op.shares[0] : op.value).count(), [=] __device__(int64_t i) {
    int64_t at = i;
    if (rows.ids != nullptr) {
      if (rows[i / width] < 0) return;
      at = rows[i / width] * width + i % width;
    }
    const UpdateScalars step{scalars->learning_rate, scalars->mean_correction, scalars->root_correction};
    const float clipping = squared_norm != nullptr ? clipping_factor(settings, *squared_norm) : 1;
    float slots[kMaxUpdateSlots] = {};
    for (int slot = 0; slot < Rule::kSlots; ++slot) slots[slot] = state[slot][at];
    float results = value[at] = updated(rule, settings, step, clipping, value[at], sum_at(shares, i), slots);
    for (int slot = 0; slot < Rule::kSlots; ++slot) results += state[slot][at] = slots[slot];
    if (!std::isfinite(results)) scalars->fault = 1;
  });
}

}  // namespace

void copy(Launcher& launcher, const Shape& shape, const Strided& to, const Strided& from) {
  const Walk walk(shape, to.strides, from.strides);
  const Numbers out(to.place);
  const Numbers in(from.place);
  for_each(launcher, element_count(shape), [=] __device__(int64_t i) {
    int64_t to_at = 0;
    int64_t from_at = 0;
    for (int dim = 0; dim < int{kMaxRank} && dim < walk.rank; ++dim) {
      const Walk::Dimension along = walk.dimensions[dim];
      const int64_t rest = dim + 1 < walk.rank ? i / along.size : 0;
      to_at += (i - rest * along.size) * along.to_stride;
      from_at += (i - rest * along.size) * along.from_stride;
      i = rest;
    }
    // Moving a float changes no bit, so this serves ids too.
    out.store(to_at, in[from_at]);
  });
}

void add_bias(Launcher& launcher, Place out, const float* in, const float* bias, Activation activation, int64_t rows,
              int64_t columns) {
  const Numbers results(out);
  for_each(launcher, rows * columns, [=] __device__(int64_t i) {
    results.store(i, activated(activation, bias != nullptr ? in[i] + bias[i % columns] : in[i]));
  });
}

void sum_rows(Launcher& launcher, float* out, Place in, int64_t rows, int64_t columns) {
  const Numbers terms(in);
  sum_columns(
      launcher, rows, columns,
      [=] __device__(int64_t row, int64_t column) { return Pair{terms[row * columns + column], 0}; },
      [=] __device__(int64_t column, double sum, double) { out[column] = static_cast<float>(sum); });
}

void launch(Launcher& launcher, const op::Copy& op) {
  copy(launcher, op.out.shape(), {op.out, op.out.strides()}, {op.in, op.in.strides()});
}

void launch(Launcher& launcher, const op::Sum& op) {
  const List<const float*> terms = addresses_of(launcher, op.terms);
  float* out = op.out.data();
  for_each(launcher, op.out.count(), [=] __device__(int64_t i) { out[i] = sum_at(terms, i); });
}

void launch(Launcher& launcher, const op::SumRows& op) {
  sum_rows(launcher, op.out.data(), op.in, op.in.size(0), op.in.size(1));
}

void launch(Launcher& launcher, const op::AddRow& op) {
  add_bias(launcher, op.out, op.in.data(), op.row.data(), Activation::kNone, op.in.size(0), op.in.size(1));
}

void launch(Launcher& launcher, const op::SumSquares& op) {
  const float* in = op.in.data();
  sum_all(launcher, op.out.data(), op.in.count(), [=] __device__(int64_t i) { return in[i] * in[i]; });
}

void launch(Launcher& launcher, const op::Multiply& op) {
  const float* a = op.a.data();
  const float* b = op.b.data();
  float* out = op.out.data();
  const int64_t b_stride = op.b.count() == 1 ? 0 : 1;
  for_each(launcher, op.out.count(), [=] __device__(int64_t i) { out[i] = a[i] * b[i * b_stride]; });
}

void launch(Launcher& launcher, const op::Activate& op) {
  const Numbers out(op.out);
  const float* in = op.in.data();
  for_each(launcher, op.out.count(), [=, kind = op.kind, constants = op.constants] __device__(int64_t i) {
    out.store(i, activated<Activation::kSilu>(kind, in[i], constants));
  });
}

void launch(Launcher& launcher, const op::ActivationGradient& op) {
  const Numbers out(op.out);
  const Numbers y(op.y);
  const float* gradient = op.gradient.data();
  for_each(launcher, op.out.count(), [=, kind = op.kind, constants = op.constants] __device__(int64_t i) {
    out.store(i, with_activation(kind, [&](auto fixed) {
                return activation_gradient<decltype(fixed)::value>(gradient[i], y[i], constants);
              }));
  });
}

void launch(Launcher& launcher, const op::Dropout& op) {
  const float* in = op.in.data();
  float* out = op.out.data();
  const auto* step = op.step.data<int64_t>();
  for_each(launcher, op.out.count(), [=, rate = op.rate, key = op.key, place = op.place] __device__(int64_t i) {
    const int64_t number = place.first + i / place.run * place.stride + i % place.run;
    const auto words = random_block(key, *step, number / kLotsPerDraw * kBlocksPerDraw + number % kBlocksPerDraw);
    const auto half = static_cast<uint32_t>(number % kLotsPerDraw / kBlocksPerDraw);
    const auto lot = static_cast<float>(words[half / 2] >> (half % 2 * 16) & 0xFFFFU);
    out[i] = in[i] * (lot >= rate * 65536 ? 1 / (1 - rate) : 0);
  });
}

void launch(Launcher& launcher, const op::Update& op) {
  std::visit([&](const auto& rule) { update(launcher, op, rule); }, op.rule);
}

}  // namespace weft::cuda
