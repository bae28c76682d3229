// Attention as batched products, for FP32 and for the sizes that fused_attention.cuh does not take. An *item* is one
// key head of one sample, with all the queries that it serves. Scores exist only for as many items at a time as fit in
// a fixed room, and backward computes them again.
#include "common/device/cuda/fused_attention.cuh"
#include "common/device/cuda/products.h"
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

constexpr int64_t kMostScores = int64_t{1} << 26;
// A batch's size is a grid's third dimension.
constexpr int64_t kMostItems = 65535;

WEFT_FUNCTOR int64_t time_of(const int32_t* times, int64_t step) { return times != nullptr ? times[step] : step; }

// Which keys a row of scores sees. Rows are counted over [sample, head, query].
struct Sight {
  struct OfRow {
    WEFT_FUNCTOR bool sees(int64_t key) const { return key <= last && !mask.hides(sample, key); }

    Sequences mask;
    int64_t sample, last;
  };

  WEFT_FUNCTOR OfRow of(int64_t row) const {
    return {mask, sample_rows.divide(row).quotient, causal ? time_of(times, steps.divide(row).remainder) : keys};
  }

  Sequences mask;
  bool causal;
  const int32_t* times;
  Divisor steps;
  int64_t keys;
  Divisor sample_rows;
};

class Attention {
 public:
  Attention(Launcher& launcher, const op::Heads& heads)
      : steps(heads.query.size(1)),
        keys(heads.key.size(1)),
        queries(heads.query.size(2) / heads.key.size(2) * steps),
        scale(1 / std::sqrt(static_cast<float>(heads.head_size))),
        sight{Sequences(heads.mask),
              heads.causal,
              heads.times.data<int32_t>(),
              steps,
              keys,
              heads.query.size(2) / heads.head_size * steps},
        launcher_(launcher),
        size_(heads.head_size),
        items_(heads.key.size(0) * heads.key.size(2) / size_),
        at_once_(std::clamp<int64_t>(kMostScores / (queries * keys), 1, std::min(items_, kMostItems))) {}

  // A matrix for each item. Those of heads are of all items, and those of scores of the ones in hand.
  Matrix room_for(const Tensor& heads) { return {launcher_.take(heads.count()), size_, false, heads.count() / items_}; }
  Matrix room_for_scores() { return {launcher_.take(at_once_ * queries * keys), keys, false, queries * keys}; }

  Matrix packed(const Tensor& heads) {
    const Matrix room = room_for(heads);
    copy(launcher_, shape_of(heads), dense(room, heads), strided(heads));
    return room;
  }
  void unpack(const Tensor& heads, const Matrix& room) {
    copy(launcher_, shape_of(heads), strided(heads), dense(room, heads));
  }

  // Takes the next items in hand, if there are any.
  bool advance() {
    hand_ = {hand_.end, std::min(items_, hand_.end + at_once_)};
    return !hand_.empty();
  }
  int64_t first_row() const { return hand_.begin * queries; }
  int64_t rows() const { return hand_.size() * queries; }

  // scores = by_query by_key'
  void score(const Matrix& scores, const Matrix& by_query, const Matrix& by_key) {
    multiply({queries, keys, size_, in_hand(by_query), in_hand(by_key).turned(), scores});
  }
  // by_query = scores by_key
  void mix_keys(const Matrix& by_query, const Matrix& scores, const Matrix& by_key) {
    multiply({queries, size_, keys, scores, in_hand(by_key), in_hand(by_query)});
  }
  // by_key = scores' by_query
  void mix_queries(const Matrix& by_key, const Matrix& scores, const Matrix& by_query) {
    multiply({keys, size_, queries, scores.turned(), in_hand(by_query), in_hand(by_key)});
  }

  const int64_t steps, keys;
  // Of one item.
  const int64_t queries;
  const float scale;
  const Sight sight;

 private:
  Shape shape_of(const Tensor& heads) const { return {heads.size(0), heads.size(2) / size_, heads.size(1), size_}; }
  Strided strided(const Tensor& heads) const { return {heads, {heads.strides()[0], size_, heads.strides()[1], 1}}; }
  Strided dense(const Matrix& room, const Tensor& heads) const {
    return {room.place, dense_strides(shape_of(heads), Layout::kRowMajor)};
  }

  Matrix in_hand(Matrix matrix) const {
    matrix.place.address = static_cast<float*>(matrix.place.address) + hand_.begin * matrix.batch_stride;
    return matrix;
  }

  void multiply(Product product) {
    product.batches = hand_.size();
    product.loose = launcher_.bfloat16;
    launcher_.products.multiply(launcher_, product);
  }

  Launcher& launcher_;
  const int64_t size_, items_, at_once_;
  Range hand_;
};

}  // namespace

void launch(Launcher& launcher, const op::Attend& op) {
  if (launch_fused(launcher, op)) return;
  Attention attention(launcher, op.heads);
  const Matrix query = attention.packed(op.heads.query);
  const Matrix key = attention.packed(op.heads.key);
  const Matrix value = attention.packed(op.heads.value);
  const Matrix mixed = attention.room_for(op.out);
  const Matrix scores = attention.room_for_scores();
  auto* all_scores = static_cast<float*>(scores.place.address);
  float* log_sums = op.log_sums.data();
  const Sight sight = attention.sight;
  const float scale = attention.scale;
  while (attention.advance()) {
    attention.score(scores, query, key);
    for_each_row(launcher, attention.rows(), sight.keys,
                 [=, first = attention.first_row()] __device__(const Crew& crew, int64_t row) {
                   float* own = all_scores + row * sight.keys;
                   const Sight::OfRow view = sight.of(first + row);
                   const auto score = [&](int64_t i) { return view.sees(i) ? own[i] * scale : -INFINITY; };
                   // Finite, so that a query that sees nothing subtracts no infinity from another.
                   const float peak = fmaxf(highest_of(crew, sight.keys, score), std::numeric_limits<float>::lowest());
                   const float sum =
                       sum_over(crew, sight.keys, [&](int64_t i) { return own[i] = expf(score(i) - peak); });
                   crew.each(sight.keys, [&](int64_t i) { own[i] *= sum == 0 ? 0 : 1 / sum; });
                   if (log_sums != nullptr && crew.leads()) log_sums[first + row] = sum == 0 ? 0 : peak + logf(sum);
                 });
    attention.mix_keys(mixed, scores, value);
  }
  attention.unpack(op.out, mixed);
}

void launch(Launcher& launcher, const op::AttendGradient& op) {
  if (launch_fused(launcher, op)) return;
  Attention attention(launcher, op.heads);
  const Matrix query = attention.packed(op.heads.query);
  const Matrix key = attention.packed(op.heads.key);
  const Matrix value = attention.packed(op.heads.value);
  const Matrix gradient = attention.packed(op.gradient);
  const Matrix query_gradient = attention.room_for(op.heads.query);
  const Matrix weights = attention.room_for_scores();
  const Matrix slopes = attention.room_for_scores();
  auto* all_weights = static_cast<float*>(weights.place.address);
  auto* all_slopes = static_cast<float*>(slopes.place.address);
  const float* log_sums = op.log_sums.data();
  const Sight sight = attention.sight;
  const float scale = attention.scale;
  while (attention.advance()) {
    attention.score(weights, query, key);
    attention.score(slopes, gradient, value);
    for_each_row(launcher, attention.rows(), sight.keys,
                 [=, first = attention.first_row()] __device__(const Crew& crew, int64_t row) {
                   float* weight = all_weights + row * sight.keys;
                   float* slope = all_slopes + row * sight.keys;
                   const Sight::OfRow view = sight.of(first + row);
                   // The mean slope, which the softmax takes away from all.
                   const float mean = sum_over(crew, sight.keys, [&](int64_t i) {
                     weight[i] = view.sees(i) ? expf(weight[i] * scale - log_sums[first + row]) : 0;
                     return weight[i] * slope[i];
                   });
                   crew.each(sight.keys, [&](int64_t i) { slope[i] = weight[i] * (slope[i] - mean) * scale; });
                 });
    attention.mix_keys(query_gradient, slopes, key);
    // These keys and values are needed no more, so their gradients take their places.
    attention.mix_queries(key, slopes, query);
    attention.mix_queries(value, weights, gradient);
  }
  attention.unpack(op.query_gradient, query_gradient);
  attention.unpack(op.key_gradient, key);
  attention.unpack(op.value_gradient, value);
}

void launch(Launcher& launcher, const op::Rotate& op) {
  const int64_t steps = op.in.size(1);
  const int64_t half = op.head_size / 2;
  const int64_t pairs = op.in.size(2) / 2;
  const float* turns = launcher.constant(op.turns());
  const int32_t* times = op.times.data<int32_t>();
  const Sequences in(op.in);
  const Sequences out(op.out);
  for_each(launcher, op.in.count() / 2, [=] __device__(int64_t i) {
    const int64_t sample = i / pairs / steps;
    const int64_t step = i / pairs % steps;
    const int64_t at = i % pairs / half * 2 * half + i % half;
    const float* turn = turns + time_of(times, step) * 2 * half + i % half;
    const float x = in.at(sample, step)[at];
    const float y = in.at(sample, step)[at + half];
    out.at(sample, step)[at] = x * turn[0] - y * turn[half];
    out.at(sample, step)[at + half] = y * turn[0] + x * turn[half];
  });
}

}  // namespace weft::cuda
