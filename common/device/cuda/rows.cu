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

  // For a piece of the entry that leads.
  template <class P>
  WEFT_FUNCTOR P::Values sum_from(const P& piece, const float* values, int64_t width) const {
    typename P::Values sum{};
    for (int64_t next = piece.row; next < count && rows[next] == rows[piece.row]; ++next)
      sum = sum + piece.moved_to(entries[next] * width + piece.column).of(values);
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
  for_each_piece(launcher, op.out.size(0), width, [=] __device__(auto piece) {
    const int64_t row = names[piece.row];
    typename decltype(piece)::Values values{};
    if (table == nullptr) {
      for (int lane = 0; lane < decltype(piece)::kWidth; ++lane) values[lane] = row == piece.column + lane ? 1 : 0;
    } else if (row >= 0) {
      values = piece.moved_to(row * width + piece.column).of(table);
    }
    piece.put(out, values);
  });
}

void launch(Launcher& launcher, const op::ScatterRows& op) {
  const int64_t width = op.table.size(1);
  const RowNames names(op.rows, op.table.size(0));
  const float* values = op.values.data();
  float* table = op.table.data();
  if (!op.summing) {
    return for_each_piece(launcher, op.values.size(0), width, [=] __device__(auto piece) {
      if (const int64_t row = names[piece.row]; row >= 0)
        piece.moved_to(row * width + piece.column).put(table, piece.of(values));
    });
  }
  launch(launcher, op::Sum{op.table, {}});
  const SortedEntries sorted = sort_entries(launcher, names, op.values.size(0));
  for_each_piece(launcher, op.values.size(0), width, [=] __device__(auto piece) {
    if (sorted.leads(piece.row))
      piece.moved_to(sorted.rows[piece.row] * width + piece.column).put(table, sorted.sum_from(piece, values, width));
  });
}

void launch(Launcher& launcher, const op::MergeRows& op) {
  const int64_t width = op.values.size(1);
  const RowNames names(op.rows, op.table_rows);
  const SortedEntries sorted = sort_entries(launcher, names, op.values.size(0));
  const float* values = op.values.data();
  float* merged = op.merged.data();
  auto* merged_ids = op.merged_ids.data<int32_t>();
  for_each_piece(launcher, op.values.size(0), width, [=] __device__(auto piece) {
    const int64_t entry = sorted.entries[piece.row];
    const bool leads = sorted.leads(piece.row);
    piece.moved_to(entry * width + piece.column)
        .put(merged, leads ? sorted.sum_from(piece, values, width) : typename decltype(piece)::Values{});
    if (piece.column == 0) merged_ids[entry] = leads ? names.ids[entry] : -1;
  });
}

}  // namespace weft::cuda
