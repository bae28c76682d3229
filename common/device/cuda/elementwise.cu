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

  // Whether the first dimension is dense on both sides, and begins at a multiple of four wherever it does.
  bool has_fours() const {
    const auto by_fours = [](const Dimension& along) { return (along.to_stride | along.from_stride) % 4 == 0; };
    return dimensions[0].to_stride == 1 && dimensions[0].from_stride == 1 &&
           std::all_of(dimensions + 1, std::end(dimensions), by_fours);
  }

  Dimension dimensions[kMaxRank] = {{1, 1, 1}};
  int rank = 0;
};

template <class P>
WEFT_FUNCTOR P::Values sum_at(const List<const float*>& terms, const P& piece) {
  if (terms.size() == 1) return piece.of(terms[0]);
  if (terms.size() == 2) return piece.of(terms[0]) + piece.of(terms[1]);
  typename P::Values total{};
  for (int term = 0; term < terms.size(); ++term) total = total + piece.of(terms[term]);
  return total;
}

// For a kernel whose rows have gaps.
Launcher aligned_only_if(Launcher launcher, bool condition) {
  launcher.aligned = launcher.aligned && condition;
  return launcher;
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
  const int64_t count = (op.rows.ids ? op.shares[0] : op.value).count();
  const int64_t width = op.rows.ids ? op.shares[0].size(1) : count;
  const RowNames rows(op.rows, op.value.count() / width);
  for_each_piece(launcher, count / width, width, [=] __device__(auto share) {
    const int64_t row = rows.ids != nullptr ? rows[share.row] : 0;
    if (row < 0) return;
    const auto own = share.moved_to(row * width + share.column);
    auto values = own.of(value);
    decltype(values) states[kMaxUpdateSlots] = {};
    for (int slot = 0; slot < Rule::kSlots; ++slot) states[slot] = own.of(state[slot]);
    const auto gradients = sum_at(shares, share);
    const UpdateScalars step{scalars->learning_rate, scalars->mean_correction, scalars->root_correction};
    const float clipping = squared_norm != nullptr ? clipping_factor(settings, *squared_norm) : 1;
    for (int lane = 0; lane < decltype(share)::kWidth; ++lane) {
      float slots[kMaxUpdateSlots] = {states[0][lane], states[1][lane]};
      float results = values[lane] = updated(rule, settings, step, clipping, values[lane], gradients[lane], slots);
      for (int slot = 0; slot < Rule::kSlots; ++slot) results += states[slot][lane] = slots[slot];
      if (!std::isfinite(results)) scalars->fault = 1;
    }
    own.put(value, values);
    for (int slot = 0; slot < Rule::kSlots; ++slot) own.put(state[slot], states[slot]);
  });
}

}  // namespace

void copy(Launcher& launcher, const Shape& shape, const Strided& to, const Strided& from) {
  if (element_count(shape) == 0) return;
  const Walk walk(shape, to.strides, from.strides);
  std::array<Divisor, kMaxRank> sizes;
  for (int dim = 0; dim < walk.rank; ++dim) sizes[dim] = walk.dimensions[dim].size;
  const Numbers out(to.place);
  const Numbers in(from.place);
  const int64_t width = walk.dimensions[0].size;
  const bool by_fours = walk.has_fours() && to.place.alignment() == 16 && from.place.alignment() == 16;
  for_each_piece(aligned_only_if(launcher, by_fours), element_count(shape) / width, width, [=] __device__(auto piece) {
    int64_t to_at = piece.column * walk.dimensions[0].to_stride;
    int64_t from_at = piece.column * walk.dimensions[0].from_stride;
    int64_t rest = piece.row;
    for (int dim = 1; dim < int{kMaxRank}; ++dim) {
      if (dim >= walk.rank) break;
      const Divisor::Result place = sizes[dim].divide(rest);
      to_at += place.remainder * walk.dimensions[dim].to_stride;
      from_at += place.remainder * walk.dimensions[dim].from_stride;
      rest = place.quotient;
    }
    // Moving a float changes no bit, so this serves ids too.
    piece.moved_to(to_at).put(out, piece.moved_to(from_at).of(in));
  });
}

void add_bias(Launcher& launcher, const Strided& out, const Strided& in, const float* bias, Activation activation,
              int64_t rows, int64_t columns) {
  const Numbers results(out.place);
  const auto* terms = static_cast<const float*>(in.place.address);
  const int64_t out_stride = out.strides[0];
  const int64_t in_stride = in.strides[0];
  for_each_piece(aligned_only_if(launcher, (out_stride | in_stride) % 4 == 0), rows, columns,
                 [=] __device__(auto piece) {
                   const auto sums =
                       piece.moved_to(piece.row * in_stride + piece.column).of(terms) + piece.in_row().or_zeros(bias);
                   piece.moved_to(piece.row * out_stride + piece.column).put(results, activated(activation, sums));
                 });
}

void sum_rows(Launcher& launcher, float* out, Place in, int64_t rows, int64_t columns, const op::Prelude& prelude) {
  const Gradient terms(in, prelude);
  sum_columns(
      launcher, rows, columns, [=] __device__(auto piece) { return two(terms.take(piece)); },
      [=] __device__(int64_t column, double sum, double) { out[column] = static_cast<float>(sum); });
}

void launch(Launcher& launcher, const op::Copy& op) {
  copy(launcher, op.out.shape(), {op.out, op.out.strides()}, {op.in, op.in.strides()});
}

void launch(Launcher& launcher, const op::Sum& op) {
  const List<const float*> terms = addresses_of(launcher, op.terms);
  float* out = op.out.data();
  for_each_piece(launcher, 1, op.out.count(), [=] __device__(auto piece) { piece.put(out, sum_at(terms, piece)); });
}

void launch(Launcher& launcher, const op::SumRows& op) {
  sum_rows(launcher, op.out.data(), op.in, op.in.size(0), op.in.size(1), op.prelude);
}

void launch(Launcher& launcher, const op::AddRow& op) {
  const int64_t width = op.in.size(1);
  add_bias(launcher, {op.out, {width}}, {op.in, {width}}, op.row.data(), Activation::kNone, op.in.size(0), width);
}

void launch(Launcher& launcher, const op::SumSquares& op) {
  const float* in = op.in.data();
  sum_all(launcher, op.out.data(), op.in.count(), [=] __device__(int64_t i) { return in[i] * in[i]; });
}

void launch(Launcher& launcher, const op::Multiply& op) {
  const float* a = op.a.data();
  const float* b = op.b.data();
  float* out = op.out.data();
  for_each_piece(launcher, 1, op.out.count(), [=, is_single = op.b.count() == 1] __device__(auto piece) {
    piece.put(out, is_single ? piece.of(a) * *b : piece.of(a) * piece.of(b));
  });
}

void launch(Launcher& launcher, const op::Activate& op) {
  const Numbers out(op.out);
  const float* in = op.in.data();
  for_each_piece(launcher, 1, op.out.count(), [=, kind = op.kind, constants = op.constants] __device__(auto piece) {
    piece.put(out, activated<Activation::kSilu>(kind, piece.of(in), constants));
  });
}

void launch(Launcher& launcher, const op::ActivationGradient& op) {
  const Numbers out(op.out);
  const Numbers y(op.y);
  const float* gradient = op.gradient.data();
  for_each_piece(launcher, 1, op.out.count(), [=, kind = op.kind, constants = op.constants] __device__(auto piece) {
    const auto arriving = piece.of(gradient);
    piece.put(out, gated(kind, arriving, piece.of(y), constants));
  });
}

void launch(Launcher& launcher, const op::Dropout& op) {
  const float* in = op.in.data();
  float* out = op.out.data();
  const auto* step = op.step.data<int64_t>();
  const Divisor run(op.place.run);
  for_each(launcher, op.out.count(), [=, rate = op.rate, key = op.key, place = op.place] __device__(int64_t i) {
    const Divisor::Result stretch = run.divide(i);
    const int64_t number = place.first + stretch.quotient * place.stride + stretch.remainder;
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
