// Operations on a table's rows. Entries for one row are sorted together, so that their sum has one order.
#include <bit>

#include "common/device/cuda/sort.cuh"
#include "common/device/cuda/tools.cuh"

namespace weft::cuda {
namespace {

// Entries in the order of their rows, and then those that name none.
struct SortedEntries {
  // Whether the entry at this position is the first for its row.
  WEFT_FUNCTOR bool leads(int64_t at) const {
    return int64_t{rows[at]} < table_rows && (at == 0 || rows[at - 1] != rows[at]);
  }

  WEFT_FUNCTOR float sum_from(int64_t at, const float* values, int64_t width, int64_t column) const {
    float sum = 0;
    for (int64_t next = at; next < count && rows[next] == rows[at]; ++next)
      sum += values[entries[next] * width + column];
    return sum;
  }

  uint32_t* rows;
  int32_t* entries;
  int64_t count, table_rows;
};

SortedEntries sort_entries(Launcher& launcher, const RowNames names, int64_t count) {
  auto* rows = launcher.take<uint32_t>(count);
  auto* entries = launcher.take<int32_t>(count);
  const SortedEntries sorted{launcher.take<uint32_t>(count), launcher.take<int32_t>(count), count, names.count};
  for_each(launcher, count, [=] __device__(int64_t entry) {
    rows[entry] = static_cast<uint32_t>(names[entry] >= 0 ? names[entry] : names.count);
    entries[entry] = static_cast<int32_t>(entry);
  });
  sort_pairs(launcher, rows, sorted.rows, entries, sorted.entries, static_cast<int>(count),
             std::bit_width(static_cast<uint32_t>(names.count)));
  return sorted;
}

}  // namespace

void launch(Launcher& launcher, const op::GatherRows& op) {
  const int64_t width = op.out.size(1);
  const RowNames names(op.rows, op.table ? op.table.size(0) : width);
  const float* table = op.table.data();
  float* out = op.out.data();
  for_each(launcher, op.out.count(), [=] __device__(int64_t i) {
    const int64_t row = names[i / width];
    if (table == nullptr) {
      out[i] = row == i % width ? 1 : 0;
    } else {
      out[i] = row >= 0 ? table[row * width + i % width] : 0;
    }
  });
}

void launch(Launcher& launcher, const op::ScatterRows& op) {
  const int64_t width = op.table.size(1);
  const RowNames names(op.rows, op.table.size(0));
  const float* values = op.values.data();
  float* table = op.table.data();
  if (!op.summing) {
    return for_each(launcher, op.values.count(), [=] __device__(int64_t i) {
      if (const int64_t row = names[i / width]; row >= 0) table[row * width + i % width] = values[i];
    });
  }
  launch(launcher, op::Sum{op.table, {}});
  const SortedEntries sorted = sort_entries(launcher, names, op.values.size(0));
  for_each(launcher, op.values.count(), [=] __device__(int64_t i) {
    const int64_t at = i / width;
    if (sorted.leads(at)) table[sorted.rows[at] * width + i % width] = sorted.sum_from(at, values, width, i % width);
  });
}

void launch(Launcher& launcher, const op::MergeRows& op) {
  const int64_t width = op.values.size(1);
  const RowNames names(op.rows, op.table_rows);
  const SortedEntries sorted = sort_entries(launcher, names, op.values.size(0));
  const float* values = op.values.data();
  float* merged = op.merged.data();
  auto* merged_ids = op.merged_ids.data<int32_t>();
  for_each(launcher, op.values.count(), [=] __device__(int64_t i) {
    const int64_t at = i / width;
    const int64_t entry = sorted.entries[at];
    merged[entry * width + i % width] = sorted.leads(at) ? sorted.sum_from(at, values, width, i % width) : 0;
    if (i % width == 0) merged_ids[entry] = sorted.leads(at) ? names.ids[entry] : -1;
  });
}

}  // namespace weft::cuda
