// Operations that move whole rows, of a table or of a sequence. They wait for memory, whatever the vector width.
#include <bit>

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"

namespace weft::cpu {
namespace {

void add_scaled(const float* from, int64_t count, float scale, float* to) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += scale * from[i];
}

// The row of a table of `count` that entry `index` names, or -1.
int64_t row_named(const RowIds& rows, int64_t index, int64_t count) {
  const int64_t row = rows.ids.data<int32_t>()[index] - rows.first;
  return row >= 0 && row < count ? row : -1;
}

void gather_rows(const op::GatherRows& op, Range entries) {
  const int64_t width = op.out.size(1);
  const int64_t count = op.table ? op.table.size(0) : width;
  for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
    if (op.table && entry + kRowsAhead < entries.end) {
      prefetch_row(op.table.data() + std::max<int64_t>(row_named(op.rows, entry + kRowsAhead, count), 0) * width,
                   width);
    }
    float* out = op.out.data() + entry * width;
    const int64_t row = row_named(op.rows, entry, count);
    if (op.table && row >= 0) {
      std::copy_n(op.table.data() + row * width, width, out);
      continue;
    }
    std::fill_n(out, width, 0.0F);
    if (row >= 0) out[row] = 1;
  }
}

// Each task takes some of the table's rows, so that sums keep their order.
void scatter_rows(const op::ScatterRows& op, Range own) {
  const int64_t width = op.table.size(1);
  if (op.summing) std::fill_n(op.table.data() + own.begin * width, own.size() * width, 0.0F);
  for (int64_t entry = 0; entry < op.values.size(0); ++entry) {
    const int64_t row = row_named(op.rows, entry, op.table.size(0));
    if (!own.contains(row)) continue;
    const float* from = op.values.data() + entry * width;
    float* to = op.table.data() + row * width;
    op.summing ? add_scaled(from, width, 1, to) : void(std::copy_n(from, width, to));
  }
}

void pool_steps(const op::PoolSteps& op, Range samples) {
  const Tensor& sequences = op.backward ? op.out : op.in;
  const int64_t steps = sequences.size(1);
  const int64_t width = sequences.size(2);
  const int64_t out_size = op.backward ? steps * width : width;
  std::fill_n(op.out.data() + samples.begin * out_size, samples.size() * out_size, 0.0F);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const float* mask = op.mask ? op.mask.data() + sample * steps : nullptr;
    const int64_t real = mask != nullptr ? steps - std::count(mask, mask + steps, 0.0F) : steps;
    const bool is_mean = op.kind == op::StepPooling::kMean;
    for (int64_t step = steps - 1; step >= 0; --step) {
      if (mask != nullptr && mask[step] == 0) continue;
      const int64_t at_step = (sample * steps + step) * width;
      add_scaled(op.in.data() + (op.backward ? sample * width : at_step), width,
                 is_mean ? 1 / static_cast<float>(real) : 1, op.out.data() + (op.backward ? at_step : sample * width));
      if (!is_mean) break;
    }
  }
}

}  // namespace

Kernel compile(const op::GatherRows& op) { return over_ranges(op, gather_rows, op.out.size(0), op.out.size(1)); }

Kernel compile(const op::ScatterRows& op) { return over_ranges(op, scatter_rows, op.table.size(0), op.table.size(1)); }

Kernel compile(const op::PoolSteps& op) {
  return over_ranges(op, pool_steps, op.in.size(0), std::max(op.in.count(), op.out.count()) / op.in.size(0));
}

Kernel compile(const op::MergeRows& op) {
  const int64_t entries = op.values.size(0);
  const int64_t width = op.values.size(1);
  // The scratch memory holds each entry's first namesake, and then a hash table of those.
  const uint64_t slots = std::bit_ceil(static_cast<uint64_t>(4 * entries));
  const auto launch = [=](std::byte* scratch) {
    auto* homes = reinterpret_cast<int32_t*>(scratch);
    int32_t* table = homes + entries;
    const auto* ids = op.rows.ids.data<int32_t>();
    std::fill_n(table, slots, -1);
    for (int32_t entry = 0; entry < entries; ++entry) {
      homes[entry] = -1;
      if (row_named(op.rows, entry, op.table_rows) >= 0) {
        uint64_t slot = (ids[entry] * 0x9E3779B97F4A7C15U >> 32U) & (slots - 1);
        while (table[slot] >= 0 && ids[table[slot]] != ids[entry]) slot = (slot + 1) & (slots - 1);
        if (table[slot] < 0) table[slot] = entry;
        homes[entry] = table[slot];
      }
      op.merged_ids.data<int32_t>()[entry] = homes[entry] == entry ? ids[entry] : -1;
    }
    parallel_for(entries, width, [&](Range own) {
      float* merged = op.merged.data();
      for (int64_t entry = own.begin; entry < entries; ++entry) {
        const float* values = op.values.data() + entry * width;
        if (homes[entry] == entry) {
          if (own.contains(entry)) std::copy_n(values, width, merged + entry * width);
          continue;
        }
        if (own.contains(entry)) std::fill_n(merged + entry * width, width, 0.0F);
        if (own.contains(homes[entry])) add_scaled(values, width, 1, merged + homes[entry] * width);
      }
    });
  };
  return {launch, (entries + slots) * sizeof(int32_t)};
}

}  // namespace weft::cpu
