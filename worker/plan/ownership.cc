#include "worker/plan/ownership.h"

#include <map>
#include <numeric>
#include <set>

#include "common/plan_queries.h"

namespace weft {
namespace {

// In numbers. About 1 MiB is where ZeroMQ is fastest, and lets the first chunks travel while backward goes on.
constexpr int64_t kUsualChunk = int64_t{1} << 18;
// A model of more than 4 GiB has larger chunks instead, or planning it would take minutes.
constexpr int64_t kMostChunks = 4096;
// Below this, a second message costs more than a second owner saves.
constexpr int64_t kSmallestChunk = 1024;
// Pieces and chunks begin on a cache line.
constexpr int64_t kAlignment = 16;

void fill_buckets(plan::Plan& plan, bool has_servers) {
  std::vector<std::set<int>> users(plan.pieces_size());
  for (const plan::Part& part : plan.parts()) {
    for (const int piece : part.pieces()) {
      if (piece >= 0) users[piece].insert(part.worker());
    }
  }
  std::map<std::set<int>, int> bucket_of;
  for (int index = 0; index < plan.pieces_size(); ++index) {
    const bool stays = !has_servers && users[index].size() == 1;
    if (stays || !bucket_of.contains(users[index])) {
      bucket_of[users[index]] = plan.buckets_size();
      plan::Bucket& bucket = *plan.add_buckets();
      bucket.mutable_users()->Assign(users[index].begin(), users[index].end());
      bucket.set_stays(stays);
    }
    plan::Piece& piece = *plan.mutable_pieces(index);
    piece.set_bucket(bucket_of[users[index]]);
    plan::Bucket& bucket = *plan.mutable_buckets(piece.bucket());
    piece.set_offset(round_up(bucket.size(), kAlignment));
    bucket.set_size(range_of(piece).end);
    bucket.add_pieces(index);
  }
}

}  // namespace

void assign_owners(plan::Plan& plan) {
  std::vector<int> servers(plan.nodes_size() - worker_count(plan));
  std::iota(servers.begin(), servers.end(), worker_count(plan));
  fill_buckets(plan, !servers.empty());

  int64_t total = 0;
  for (const plan::Bucket& bucket : plan.buckets()) total += bucket.size();
  const int64_t largest = std::max(kUsualChunk, total / kMostChunks);

  std::vector<int64_t> load(plan.nodes_size(), 0);
  // By the first piece that each overlaps, and pieces are in forward order.
  std::multimap<int, plan::Chunk> chunks;
  for (int index = 0; index < plan.buckets_size(); ++index) {
    const plan::Bucket& bucket = plan.buckets(index);
    const std::vector<int> owners =
        servers.empty() ? std::vector(bucket.users().begin(), bucket.users().end()) : servers;
    const int64_t count = round_up(ceil_div(bucket.size(), largest), std::ssize(owners));
    const int64_t size = std::max(kSmallestChunk, round_up(ceil_div(bucket.size(), count), kAlignment));
    for (int64_t begin = 0; begin < bucket.size(); begin += size) {
      plan::Chunk chunk;
      chunk.set_bucket(index);
      chunk.set_begin(begin);
      chunk.set_end(std::min(bucket.size(), begin + size));
      chunk.set_owner(std::ranges::min(owners, {}, [&](int owner) { return load[owner]; }));
      load[chunk.owner()] += range_of(chunk).size();
      chunks.emplace(pieces_in(plan, chunk).front(), chunk);
    }
  }
  for (const auto& [piece, chunk] : chunks) *plan.add_chunks() = chunk;
}

}  // namespace weft
