#include "common/params/collectives.h"

#include <map>

#include "common/plan_queries.h"

namespace weft {
namespace {

// Numbers in a round: enough to fill a fast fabric, while a large model still overlaps most rounds with backward.
constexpr int64_t kRoundSize = int64_t{1} << 22;

}  // namespace

bool can_team_up(const plan::Card& a, const plan::Card& b) {
  // NCCL refuses two members on one card.
  return a.has_fabric() && b.has_fabric() && a.fabric() == b.fabric() && a.uuid() != b.uuid();
}

void choose_collectives(plan::Plan& plan) {
  if (!is_synchronous(plan.cluster())) return;
  std::vector<bool> on_servers(plan.buckets_size());
  for (const plan::Chunk& chunk : plan.chunks()) on_servers[chunk.bucket()] = chunk.owner() >= worker_count(plan);
  for (int index = 0; index < plan.buckets_size(); ++index) {
    plan::Bucket& bucket = *plan.mutable_buckets(index);
    const auto suits_the_others = [&](int user) {
      return std::ranges::all_of(bucket.users(), [&](int other) {
        return other == user || can_team_up(plan.nodes(user).card(), plan.nodes(other).card());
      });
    };
    if (goes_by_chunk(bucket) && !on_servers[index] && std::ranges::all_of(bucket.users(), suits_the_others))
      bucket.set_collective(true);
  }
}

std::vector<std::vector<int>> collective_rounds(const plan::Plan& plan) {
  std::vector<std::vector<int>> rounds;
  // By bucket: its last round, and the room left in it.
  std::map<int, std::pair<size_t, int64_t>> open;
  for (int index = plan.chunks_size(); index-- > 0;) {
    const plan::Chunk& chunk = plan.chunks(index);
    if (!plan.buckets(chunk.bucket()).collective()) continue;
    auto& [round, room] = open[chunk.bucket()];
    if (room <= 0) {
      std::tie(round, room) = std::pair(rounds.size(), kRoundSize);
      rounds.emplace_back();
    }
    rounds[round].push_back(index);
    room -= range_of(chunk).size();
  }
  std::ranges::sort(rounds, std::greater(), [](const std::vector<int>& chunks) { return chunks.back(); });
  return rounds;
}

}  // namespace weft
