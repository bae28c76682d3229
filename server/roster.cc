#include "server/roster.h"

#include <fmt/format.h>

#include "common/job/job_check.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "common/transport/port.h"

namespace weft {
namespace {

// A member that has missed this much is not given a new job, although it is not yet taken as lost.
constexpr double kSecondsToBeDoubted = 2;

}  // namespace

int Team::count(plan::Node::Role role) const {
  return static_cast<int>(std::ranges::count(members, role, [](const auto& member) { return member.node().role(); }));
}

void Team::give_threads(plan::Plan& plan, const std::function<bool(int node)>& is_busy) const {
  std::map<std::string, int> workers_on;
  for (int node = 0; node < count(plan::Node::WORKER); ++node)
    workers_on[members[node].machine()] += is_busy(node) && !members[node].node().has_card() ? 1 : 0;
  for (int node = 0; node < plan.nodes_size(); ++node) {
    const wire::Member& member = members.at(node);
    const int workers = workers_on[member.machine()];
    int threads = std::clamp(member.machine_cores() / std::max(workers, 1), 1, std::max(member.cores(), 1));
    // A server's updates overlap the workers' backward pass, so beside them a team of its own would only take their
    // cores.
    if (!is_busy(node) || (member.node().role() == plan::Node::SERVER && workers > 0)) threads = 1;
    if (member.node().has_card()) threads = 1;
    if (plan.nodes(node).has_threads()) threads = plan.nodes(node).threads();
    plan.mutable_nodes(node)->set_threads(member.node().has_threads() ? member.node().threads() : threads);
  }
}

std::vector<std::string> Team::notes(const proto::Job& job, const plan::Plan& plan) const {
  std::vector<std::string> notes = remarks_on(plan);
  if (plan.has_forecast()) {
    notes.push_back(fmt::format("the predicted step is {}, against {} for plain data parallelism",
                                format_seconds(plan.forecast().step_seconds()),
                                format_seconds(plan.plain_forecast().step_seconds())));
  }
  std::map<std::string, int> cards;
  for (const wire::Member& member : members) {
    if (member.node().has_card()) ++cards[member.node().card().name()];
  }
  for (const auto& [name, count] : cards) notes.push_back(fmt::format("{} on the {}", count_of(count, "node"), name));
  if (std::ranges::any_of(plan.buckets(), &plan::Bucket::collective))
    notes.emplace_back("GPUs exchange weights by NCCL");
  const auto imitator = std::ranges::find_if(members, [](const wire::Member& member) {
    return member.node().role() == plan::Node::WORKER && !member.node().has_card() && !member.multiplies_bfloat16();
  });
  if (job.precision() == proto::Precision::BF16 && imitator != members.end()) {
    notes.push_back(fmt::format(
        "the CPU of {} has neither AVX512-BF16 nor AMX, so it imitates BF16 and is slower than with precision: FP32",
        describe_member(*imitator)));
  }
  return notes;
}

std::string describe_member(const wire::Member& member) {
  if (!member.address().starts_with("tcp://")) return name_of(member.node());
  return fmt::format("{} ({}, {})", name_of(member.node()), member.host_name(), describe_address(member.address()));
}

bool Roster::hear(const wire::Member& member) {
  for (Entry& entry : entries_) {
    if (entry.member.instance() == member.instance()) {
      entry = {member, {}};
      return false;
    }
    // A process that has restarted on the same port.
    if (describe_address(entry.member.address()) == describe_address(member.address())) entry.member.set_leaving(true);
  }
  if (!member.leaving()) entries_.push_back({member, {}});
  return !member.leaving();
}

std::vector<wire::Member> Roster::beat(const std::set<std::string>& engaged) {
  std::vector<wire::Member> gone;
  std::erase_if(entries_, [&](const Entry& entry) {
    const bool lost = entry.silence.exceeds(kMemberTimeoutSeconds) && !engaged.contains(entry.member.address());
    if (lost || entry.member.leaving()) gone.push_back(entry.member);
    return lost || entry.member.leaving();
  });
  for (Entry& entry : entries_) entry.silence.add_beat();
  return gone;
}

std::vector<wire::Member> Roster::all() const {
  std::vector<wire::Member> members;
  for (const Entry& entry : entries_) {
    if (!entry.member.leaving()) members.push_back(entry.member);
  }
  return members;
}

void Roster::doubt_all() {
  for (Entry& entry : entries_) entry.doubted = true;
}

bool Roster::has_doubts() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.doubted && !entry.member.leaving() && !entry.silence.exceeds(kSecondsToBeDoubted);
  });
}

Team Roster::choose(const Quota& quota) const {
  Team team;
  choose_role(plan::Node::WORKER, quota, team);
  choose_role(plan::Node::SERVER, quota, team);

  return team;
}

void Roster::choose_role(plan::Node::Role role, const Quota& quota, Team& team) const {
  std::map<int, const wire::Member*> pinned;
  std::list<const wire::Member*> free;
  for (const auto& [member, silence, doubted] : entries_) {
    if (member.node().role() != role || member.leaving() || member.retiring() || doubted ||
        silence.exceeds(kSecondsToBeDoubted) || quota.benched.contains(member.instance())) {
      continue;
    }
    // Of two that pin one rank, the newer is likely the older's replacement.
    member.node().has_rank() ? void(pinned[member.node().rank()] = &member) : free.push_back(&member);
  }
  const bool is_worker = role == plan::Node::WORKER;
  const std::set<int> needed = is_worker ? quota.needed : std::set<int>();
  const int present = std::max(
      {static_cast<int>(pinned.size() + free.size()), is_worker ? 1 : 0, needed.empty() ? 0 : *needed.rbegin() + 1});
  int count = (is_worker ? quota.workers : quota.servers).value_or(std::min(present, kMaxNodesOfARole));
  if (quota.makes_do) {
    count = std::min(count, present);
    // Those pinned past the end fill the gaps.
    for (auto entry = pinned.lower_bound(count); entry != pinned.end(); ++entry) free.push_back(entry->second);
  }
  for (int rank = 0; rank < count; ++rank) {
    wire::Member chosen;
    const bool found = pinned.contains(rank) || (!free.empty() && !needed.contains(rank));
    if (pinned.contains(rank)) {
      chosen = *pinned.at(rank);
      chosen.set_pinned(true);
    } else if (found) {
      chosen = *free.front();
      free.pop_front();
    }
    chosen.mutable_node()->set_role(role);
    chosen.mutable_node()->set_rank(rank);
    found ? team.members.push_back(chosen) : team.missing.push_back(name_of(chosen.node()));
  }
}

}  // namespace weft
