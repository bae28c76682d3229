// op::Matmul: the product of product-inl.h, with a bias and an activation or a whole update as its epilogue.
#include "common/device/cpu/kernels.h"

#include "common/device/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/device/cpu/matmul.cc"
#include <hwy/foreach_target.h>

#include "common/device/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

struct StoreStrips {
  float* out;
  int64_t stride;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  const float* addend = nullptr;

  HWY_INLINE void prefetch(const StripPlace& place, PrefetchList& prefetches) const {
    for (int64_t row = place.rows.begin; row < place.rows.end; ++row) {
      prefetches.add(out + row * stride + place.columns.begin);
    }
  }

  void finish(const StripPlace& place, const float* strip) const {
    // Copies, because a vector store could alias the originals and so force them to be read again.
    const StoreStrips self = place.last_depth ? *this : StoreStrips{out, stride};
    const float* const earlier = place.first_depth ? addend : out;
    const StripPlace at = place;
    with_activation(self.activation, [&](auto kind) {
      for_each_result(at, strip, [&](int64_t row, int64_t column, auto lanes, V sum) {
        float* to = self.out + row * self.stride + column;
        if (earlier != nullptr) sum += lanes.load(earlier + row * self.stride + column);
        if (self.bias != nullptr) sum += lanes.load(self.bias + column);
        lanes.store(activate<decltype(kind)::value>(sum), to);
      });
    });
  }
};

struct UpdateFromStrips {
  const op::Update& update;
  int64_t stride;

  HWY_INLINE void prefetch(const StripPlace& place, PrefetchList& prefetches) const {
    for (int64_t row = place.rows.begin; row < place.rows.end; ++row) {
      const int64_t position = row * stride + place.columns.begin;
      prefetches.add(update.value.data() + position);
      for (const Tensor& state : update.state) prefetches.add(state.data() + position);
    }
  }

  void finish(const StripPlace& place, const float* strip) const {
    std::visit(
        [&, at = place, width = stride](const auto& rule) {
          const Updater updater(update, rule);
          V check = splat(0);
          for_each_result(at, strip, [&](int64_t row, int64_t column, auto lanes, V gradient) {
            updater.apply(row * width + column, lanes, gradient, check);
          });
          updater.report(check);
        },
        update.rule);
  }
};

MatrixView view_of(const Tensor& matrix, bool swapped) {
  const bool transposed = matrix.strides()[1] != 1;
  return {matrix.data(), matrix.strides()[transposed ? 1 : 0], transposed != swapped};
}

// Turns a finished part of the transposed result over into the real one, and applies the epilogue while it is near.
void store_swapped(const StoreStrips& store, const float* swapped, int64_t stride, Range rows, Range columns) {
  HWY_ALIGN float strip[kLanes * kWidestPanel];
  for (int64_t column = columns.begin; column < columns.end; column += kWidestPanel) {
    for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
      const StripPlace place{
          {row, std::min(rows.end, row + kLanes)}, {column, std::min(columns.end, column + kWidestPanel)}, true, true};
      transpose(swapped + column * stride + row, stride, place.columns.size(), place.rows.size(), strip, kWidestPanel,
                true);
      store.finish(place, strip);
    }
  }
}

// `swapped_result` is shared by all tasks, and `scratch` is this task's own.
void run_matmul(const op::Matmul& op, const ProductSchedule& schedule, int task, float* swapped_result,
                float* scratch) {
  const bool swapped = schedule.swapped;
  const Product product{view_of(swapped ? op.b : op.a, swapped), view_of(swapped ? op.a : op.b, swapped), op.a.size(1),
                        schedule.blocking, schedule.rounds};
  const Range rows = schedule.rows_of(task);
  const Range columns = schedule.columns_of(task);
  const int64_t width = op.b.size(1);
  if (op.update) {
    multiply(product, rows, columns, scratch, UpdateFromStrips{*op.update, width});
    return;
  }
  const StoreStrips store{op.out.data(), width, op.bias.data(), op.activation, op.addend.data()};
  if (!swapped) {
    multiply(product, rows, columns, scratch, store);
    return;
  }
  const int64_t stride = round_up(schedule.columns, kWidestVector);
  multiply(product, rows, columns, scratch, StoreStrips{swapped_result, stride});
  store_swapped(store, swapped_result, stride, /*rows=*/columns, /*columns=*/rows);
}

// For a few rows and a transposed right factor, where each weight is used about once and memory sets the pace.
void dot_products(const op::Matmul& op, Range panels) {
  constexpr int64_t kStreams = 8;
  const MatrixView a = view_of(op.a, false);
  const MatrixView b = view_of(op.b, false);
  const int64_t width = op.b.size(1);
  const StoreStrips store{op.out.data(), width, op.bias.data(), op.activation, op.addend.data()};
  HWY_ALIGN float strip[kMostDottedRows * kWidestPanel] = {};
  for (int64_t first = panels.begin * kWidestPanel; first < std::min(width, panels.end * kWidestPanel);
       first += kWidestPanel) {
    const StripPlace place{{0, op.a.size(0)}, {first, std::min(width, first + kWidestPanel)}, true, true};
    // Streams that lie far apart each get a prefetcher of their own.
    for (int64_t offset = 0; offset < kWidestPanel / kStreams; ++offset) {
      const float* weights[kStreams];
      for (int64_t i = 0; i < kStreams; ++i)
        weights[i] = b.at(0, std::min(first + i * (kWidestPanel / kStreams) + offset, width - 1));
      for (int64_t row = 0; row < place.rows.end; ++row) {
        const float* const inputs = a.at(row, 0);
        V sums[kStreams];
        for (V& sum : sums) sum = splat(0);
        for_each_vector({0, op.a.size(1)}, [&](int64_t k, auto lanes) __attribute__((always_inline)) {
          const V input = lanes.load(inputs + k);
          for (int64_t i = 0; i < kStreams; ++i) sums[i] = hn::MulAdd(input, lanes.load(weights[i] + k), sums[i]);
        });
        for (int64_t i = 0; i < kStreams; ++i)
          strip[row * kWidestPanel + i * (kWidestPanel / kStreams) + offset] = hn::ReduceSum(Floats(), sums[i]);
      }
    }
    store.finish(place, strip);
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(run_matmul);
HWY_EXPORT(dot_products);

// Past this depth the product outweighs the update so far that fusing them gains nothing.
bool accepts(const op::Matmul& op) { return !op.update || op.a.size(1) <= kMaxBlockDepth; }

// The limits are where each way is fastest in bench/kernel_bench.cc.
Kernel compile(const op::Matmul& op) {
  constexpr int64_t kLargestWeightNearby = int64_t{1} << 17;
  constexpr int64_t kLargestCachedWeight = int64_t{1} << 22;
  constexpr int64_t kLongBatch = 1024;
  if (op.update) return compile_tiled(op, /*rounds=*/false);
  const bool is_narrow = vector_lanes() < kWidestVector;
  const bool a_transposed = op.a.strides()[1] != 1;
  const bool b_transposed = op.b.strides()[1] != 1;
  if (op.a.size(0) <= (is_narrow ? kMostDottedRows : 3)) {
    if (a_transposed || !b_transposed || op.b.count() <= kLargestWeightNearby) return onednn::compile(op);
    return over_ranges(op, HWY_DYNAMIC_POINTER(dot_products), ceil_div(op.b.size(1), kWidestPanel),
                       kWidestPanel * op.a.count());
  }
  // oneDNN is as fast or faster unless it would have to transpose the weights, or they stream from memory past a batch,
  // or a long batch repays packing for narrow vectors.
  const bool streams = !a_transposed && op.b.count() > kLargestCachedWeight;
  const bool repays = is_narrow && op.a.size(a_transposed ? 1 : 0) >= kLongBatch;
  return b_transposed || streams || repays ? compile_tiled(op, /*rounds=*/false) : onednn::compile(op);
}

Kernel compile_tiled(const op::Matmul& op, bool rounds) {
  const ProductSchedule schedule = schedule_product({.rows = op.a.size(0),
                                                     .columns = op.b.size(1),
                                                     .depth = op.a.size(1),
                                                     .a_transposed = op.a.strides()[1] != 1,
                                                     .b_transposed = op.b.strides()[1] != 1,
                                                     .single_pass = op.update.has_value(),
                                                     .rounds = rounds});
  const int64_t shared = schedule.swapped ? schedule.rows * round_up(schedule.columns, kWidestVector) : 0;
  const int64_t each = schedule.blocking.scratch_floats();
  const auto launch = [op, schedule, shared, each](std::byte* scratch) {
    auto* floats = reinterpret_cast<float*>(scratch);
    run_tasks(schedule.tasks(), [&](int task) {
      HWY_DYNAMIC_DISPATCH(run_matmul)(op, schedule, task, floats, floats + shared + task * each);
    });
  };
  return {launch, (shared + schedule.tasks() * each) * sizeof(float)};
}

}  // namespace weft::cpu
#endif
