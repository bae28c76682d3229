#include "common/device/cpu/attention.h"

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

using Geometry = AttentionGeometry;
constexpr int64_t kQueries = Geometry::kQueries;
constexpr int64_t kKeys = Geometry::kKeys;

// One head of one sample.
struct Head {
  Head(const Tensor& heads, const Geometry& g, int64_t sample, int64_t head)
      : stride(heads.strides()[1]), data(heads.data() + sample * heads.strides()[0] + head * g.size) {}

  float* at(int64_t step) const { return data + step * stride; }

  int64_t stride;
  float* data;
};

// Copies steps to rows that are padded to whole vectors.
void pack_rows(const Geometry& g, const Head& head, Range steps, float scale, float* to) {
  for (int64_t step = steps.begin; step < steps.end; ++step, to += g.padded_size) {
    for_each_vector({0, g.size}, [&](int64_t i, auto lanes) {
      hn::Store(lanes.load(head.at(step) + i) * splat(scale), Floats(), to + i);
    });
  }
}

void unpack_row(const Geometry& g, const float* from, float scale, float* to) {
  for_each_vector({0, g.size},
                  [&](int64_t i, auto lanes) { lanes.store(lanes.load(from + i) * splat(scale), to + i); });
}

void pack_columns(const Geometry& g, const Head& head, int64_t steps, float* to) {
  for (int64_t step = 0; step < steps; step += kKeys) {
    transpose(head.at(step), head.stride, std::min(kKeys, steps - step), g.size, to + step * g.size, kKeys, true);
  }
}

HWY_INLINE int64_t time_of(const Tensor& times, int64_t step) { return times ? times.data<int32_t>()[step] : step; }

// Calls body(keys) for each block of keys that any of the queries sees.
template <class Body>
HWY_INLINE void for_each_key_block(const op::Heads& heads, Range queries, const Body& body) {
  const int64_t end = heads.causal ? time_of(heads.times, queries.end - 1) + 1 : heads.key.size(1);
  for (int64_t first = 0; first < end; first += kKeys) body(Range{first, std::min(end, first + kKeys)});
}

// scores[query][key] = rows[query] . columns[key]
void score(const Geometry& g, const float* rows, int64_t count, const float* columns, Range keys, float* scores) {
  multiply_in_cache(rows, columns + keys.begin * g.size, scores, count, keys.size(), g.size,
                    {g.padded_size, 1, kKeys, kKeys});
}

// Sets the scores that the query must not see to minus infinity.
HWY_INLINE void hide(const op::Heads& heads, int64_t sample, int64_t query, Range keys, float* scores) {
  if (heads.causal) {
    std::fill(scores + std::clamp<int64_t>(time_of(heads.times, query) + 1 - keys.begin, 0, keys.size()),
              scores + keys.size(), -INFINITY);
  }
  if (!heads.mask) return;
  const float* mask = heads.mask.data() + sample * heads.mask.size(1) + keys.begin;
  for_each_vector({0, keys.size()}, [&](int64_t i, auto lanes) {
    lanes.store(select(lanes.load(mask + i) == splat(0), splat(-INFINITY), lanes.load(scores + i)), scores + i);
  });
}

// Calls body(query head, queries) for each block of the queries that one key head serves.
template <class Body>
HWY_INLINE void for_each_query_block(const Geometry& g, int64_t key_head, const Body& body) {
  for (int64_t head = key_head * g.group; head < (key_head + 1) * g.group; ++head) {
    for (int64_t first = 0; first < g.steps; first += kQueries)
      body(head, Range{first, std::min(g.steps, first + kQueries)});
  }
}

void attend(const op::Attend& op, Range items, float* scratch) {
  const Geometry g(op.heads);
  float* const key_columns = scratch;
  float* const values = key_columns + g.head_floats();
  float* const query_rows = values + g.head_floats();
  float* const mixed = query_rows + g.queries_floats();
  float* const scores = mixed + g.queries_floats();
  const int64_t seen = time_of(op.heads.times, g.steps - 1) + 1;
  const float scale = 1 / std::sqrt(static_cast<float>(g.size));
  for (int64_t item = items.begin; item < items.end; ++item) {
    const int64_t sample = item / g.key_heads;
    pack_columns(g, {op.heads.key, g, sample, item % g.key_heads}, seen, key_columns);
    pack_rows(g, {op.heads.value, g, sample, item % g.key_heads}, {0, seen}, 1, values);
    for_each_query_block(g, item % g.key_heads, [&](int64_t head, Range queries) {
      pack_rows(g, {op.heads.query, g, sample, head}, queries, scale, query_rows);
      std::array<float, kQueries> peaks{};
      std::array<float, kQueries> sums{};
      // Finite, so that a query that has seen nothing yet subtracts no infinity from another.
      peaks.fill(std::numeric_limits<float>::lowest());
      for_each_key_block(op.heads, queries, [&](Range keys) {
        score(g, query_rows, queries.size(), key_columns, keys, scores);
        for (int64_t row = 0; row < queries.size(); ++row) {
          float* const own = scores + row * kKeys;
          hide(op.heads, sample, queries.begin + row, keys, own);
          const float peak = std::max(peaks[row], highest_of(own, keys.size()));
          if (keys.begin > 0 && peak > peaks[row]) {
            const float fading = std::exp(peaks[row] - peak);
            sums[row] *= fading;
            unpack_row(g, mixed + row * g.padded_size, fading, mixed + row * g.padded_size);
          }
          peaks[row] = peak;
          sums[row] += sum_of_powers(own, keys.size(), peak, own);
        }
        multiply_in_cache(scores, values + keys.begin * g.padded_size, mixed, queries.size(), g.size, keys.size(),
                          {kKeys, 1, g.padded_size, g.padded_size, keys.begin > 0});
      });
      const Head out(op.out, g, sample, head);
      for (int64_t row = 0; row < queries.size(); ++row) {
        const bool blind = sums[row] == 0;
        unpack_row(g, mixed + row * g.padded_size, blind ? 0 : 1 / sums[row], out.at(queries.begin + row));
        if (!op.log_sums) continue;
        op.log_sums.data()[(sample * g.key_heads * g.group + head) * g.steps + queries.begin + row] =
            blind ? 0 : peaks[row] + std::log(sums[row]);
      }
    });
  }
}

void attend_gradient(const op::AttendGradient& op, Range items, float* scratch) {
  const Geometry g(op.heads);
  const auto take = [&](int64_t floats) { return std::exchange(scratch, scratch + floats); };
  float* const key_columns = take(g.head_floats());
  float* const value_columns = take(g.head_floats());
  float* const key_rows = take(g.head_floats());
  float* const key_sums = take(g.head_floats());
  float* const value_sums = take(g.head_floats());
  float* const query_rows = take(g.queries_floats());
  float* const gradient_rows = take(g.queries_floats());
  float* const query_sums = take(g.queries_floats());
  float* const weights = take(Geometry::kScoresFloats);
  float* const slopes = take(Geometry::kScoresFloats);
  const float scale = 1 / std::sqrt(static_cast<float>(g.size));
  const Strides across{1, kKeys, g.padded_size, g.padded_size, true};
  for (int64_t item = items.begin; item < items.end; ++item) {
    const int64_t sample = item / g.key_heads;
    const auto own_head = [&](const Tensor& heads) { return Head(heads, g, sample, item % g.key_heads); };
    pack_columns(g, own_head(op.heads.key), g.steps, key_columns);
    pack_columns(g, own_head(op.heads.value), g.steps, value_columns);
    pack_rows(g, own_head(op.heads.key), {0, g.steps}, 1, key_rows);
    for (float* sums : {key_sums, value_sums}) std::fill_n(sums, g.steps * g.padded_size, 0.0F);
    for_each_query_block(g, item % g.key_heads, [&](int64_t head, Range queries) {
      const int64_t count = queries.size();
      pack_rows(g, {op.heads.query, g, sample, head}, queries, scale, query_rows);
      pack_rows(g, {op.gradient, g, sample, head}, queries, 1, gradient_rows);
      const float* log_sums = op.log_sums.data() + (sample * g.key_heads * g.group + head) * g.steps + queries.begin;
      // Each query's mean slope, which the softmax takes away from all.
      std::array<float, kQueries> means{};
      const Head out(op.out, g, sample, head);
      for (int64_t row = 0; row < count; ++row) {
        means[row] = sum_over({0, g.size}, [&](int64_t i, auto lanes) {
          return lanes.load(gradient_rows + row * g.padded_size + i) * lanes.load(out.at(queries.begin + row) + i);
        });
      }
      for_each_key_block(op.heads, queries, [&](Range keys) {
        score(g, query_rows, count, key_columns, keys, weights);
        score(g, gradient_rows, count, value_columns, keys, slopes);
        for (int64_t row = 0; row < count; ++row) {
          float* const weight = weights + row * kKeys;
          float* const slope = slopes + row * kKeys;
          hide(op.heads, sample, queries.begin + row, keys, weight);
          for_each_vector({0, keys.size()}, [&](int64_t i, auto lanes) {
            const V share = exponential(lanes.load(weight + i) - splat(log_sums[row]));
            lanes.store(share, weight + i);
            lanes.store(share * (lanes.load(slope + i) - splat(means[row])), slope + i);
          });
        }
        const int64_t offset = keys.begin * g.padded_size;
        multiply_in_cache(weights, gradient_rows, value_sums + offset, keys.size(), g.size, count, across);
        multiply_in_cache(slopes, query_rows, key_sums + offset, keys.size(), g.size, count, across);
        multiply_in_cache(slopes, key_rows + offset, query_sums, count, g.size, keys.size(),
                          {kKeys, 1, g.padded_size, g.padded_size, keys.begin > 0});
      });
      const Head result(op.query_gradient, g, sample, head);
      for (int64_t row = 0; row < count; ++row) {
        unpack_row(g, query_sums + row * g.padded_size, scale, result.at(queries.begin + row));
      }
    });
    for (int64_t step = 0; step < g.steps; ++step) {
      unpack_row(g, key_sums + step * g.padded_size, 1, own_head(op.key_gradient).at(step));
      unpack_row(g, value_sums + step * g.padded_size, 1, own_head(op.value_gradient).at(step));
    }
  }
}

// `turns` is [step][cosines, sines].
void rotate(const op::Rotate& op, const float* turns, Range rows) {
  const int64_t steps = op.in.size(1);
  const int64_t half = op.head_size / 2;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* turn = turns + time_of(op.times, row % steps) * op.head_size;
    for (int64_t start = 0; start < op.in.size(2); start += op.head_size) {
      const float* in = op.in.data() + row * op.in.strides()[1] + start;
      float* out = op.out.data() + row * op.out.strides()[1] + start;
      for_each_vector({0, half}, [&](int64_t i, auto lanes) {
        const V x = lanes.load(in + i);
        const V y = lanes.load(in + half + i);
        const V cosine = lanes.load(turn + i);
        const V sine = lanes.load(turn + half + i);
        lanes.store(x * cosine - y * sine, out + i);
        lanes.store(y * cosine + x * sine, out + half + i);
      });
    }
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(attend_gradient);
HWY_EXPORT(rotate);

Kernel compile(const op::Attend& op) {
  const AttentionGeometry g(op.heads);
  return with_scratch(op, HWY_DYNAMIC_POINTER(attend), op.out.size(0) * g.key_heads,
                      (g.steps + g.size) * g.key_steps * g.group,
                      2 * (g.head_floats() + g.queries_floats()) + AttentionGeometry::kScoresFloats);
}

Kernel compile(const op::AttendGradient& op) {
  const AttentionGeometry g(op.heads);
  return with_scratch(op, HWY_DYNAMIC_POINTER(attend_gradient), op.out.size(0) * g.key_heads,
                      g.steps * g.steps * g.group,
                      5 * g.head_floats() + 3 * g.queries_floats() + 2 * AttentionGeometry::kScoresFloats);
}

Kernel compile(const op::Rotate& op) {
  return {[op, turns = op.turns()](std::byte*) {
    parallel_for(op.in.size(0) * op.in.size(1), op.in.size(2),
                 [&](Range rows) { HWY_DYNAMIC_DISPATCH(rotate)(op, turns.data(), rows); });
  }};
}

}  // namespace weft::cpu
#endif
