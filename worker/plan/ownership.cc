#include "worker/plan/ownership.h"

#include <map>
#include <numeric>

#include "common/plan_queries.h"

namespace weft {
namespace {

// A large model has larger chunks than its strategy says, or planning it would take minutes.
constexpr int64_t kMostChunks = 4096;
// Below this, a second message costs more than a second owner saves.
constexpr int64_t kSmallestChunk = 1024;
// Pieces and chunks begin on a cache line.
constexpr int64_t kAlignment = 16;

void fill_buckets(const Graph& graph, plan::Plan& plan, bool has_servers) {
  // By piece and user: the rows that it touches in a step, if the piece is a table.
  std::vector<std::map<int, int64_t>> users(plan.pieces_size());
  for (const plan::Part& part : plan.parts()) {
    for (int i = 0; i < part.pieces_size(); ++i) {
      if (part.pieces(i) < 0) continue;
      const int64_t samples = to_box(plan.values(part.inputs(0)).box())[0].size() * micro_batches(plan);
      users[part.pieces(i)][part.worker()] +=
          samples * graph.layers[part.layer()].definition.parameters[i].rows_per_sample;
      if (const plan::Piece& piece = plan.pieces(part.pieces(i)); piece.has_original())
        users[piece.original()][part.worker()];
    }
  }
  // By a bucket as it is before it has pieces.
  std::map<std::string, int> bucket_of;
  for (int index = 0; index < plan.pieces_size(); ++index) {
    plan::Piece& piece = *plan.mutable_pieces(index);
    plan::Bucket empty;
    const plan::Treatment& treatment = *empty.mutable_treatment() = plan.parameters(piece.parameter()).treatment();
    for (const auto& [user, rows] : users[index]) {
      empty.add_users(user);
      if (treatment.rows_per_sample() > 0) empty.add_touched_rows(rows);
    }
    empty.set_stays((!has_servers || treatment.on_workers()) && empty.users_size() == 1);
    const auto [entry, is_new] = bucket_of.try_emplace(empty.SerializeAsString());
    if (is_new || empty.stays() || goes_by_row(empty)) {
      entry->second = plan.buckets_size();
      *plan.add_buckets() = empty;
    }
    piece.set_bucket(entry->second);
    plan::Bucket& bucket = *plan.mutable_buckets(piece.bucket());
    piece.set_offset(round_up(bucket.size(), kAlignment));
    bucket.set_size(range_of(piece).end);
    bucket.add_pieces(index);
  }
}

}  // namespace

void assign_owners(const Graph& graph, plan::Plan& plan) {
  std::vector<int> servers(plan.nodes_size() - worker_count(plan));
  std::ranges::iota(servers, worker_count(plan));
  if (plan.cluster().strategy().spares_servers()) servers.clear();
  fill_buckets(graph, plan, !servers.empty());

  int64_t total = 0;
  for (const plan::Bucket& bucket : plan.buckets()) total += bucket.size();
  const int64_t largest = std::max(plan.cluster().strategy().chunk_size(), total / kMostChunks);

  std::vector<int64_t> load(plan.nodes_size(), 0);
  // By the first piece that each overlaps, and pieces are in forward order.
  std::multimap<int, plan::Chunk> chunks;
  for (int index = 0; index < plan.buckets_size(); ++index) {
    const plan::Bucket& bucket = plan.buckets(index);
    std::vector<int> owners = servers;
    if (servers.empty() || bucket.treatment().on_workers()) owners.assign(bucket.users().begin(), bucket.users().end());
    const auto least_loaded = [&] { return std::ranges::min(owners, {}, [&](int owner) { return load[owner]; }); };
    // Touched rows fall anywhere in a table, so it has one owner.
    if (goes_by_row(bucket)) owners = {least_loaded()};
    const int64_t count = round_up(ceil_div(bucket.size(), largest), std::ssize(owners));
    const int64_t size = std::max(kSmallestChunk, round_up(ceil_div(bucket.size(), count), kAlignment));
    for (int64_t begin = 0; begin < bucket.size(); begin += size) {
      plan::Chunk chunk;
      chunk.set_bucket(index);
      chunk.set_begin(begin);
      chunk.set_end(std::min(bucket.size(), begin + size));
      chunk.set_owner(least_loaded());
      load[chunk.owner()] += range_of(chunk).size();
      chunks.emplace(pieces_in(plan, chunk).front(), chunk);
    }
  }
  for (const auto& [piece, chunk] : chunks) *plan.add_chunks() = chunk;
}

}  // namespace weft
