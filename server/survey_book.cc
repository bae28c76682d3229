#include "server/survey_book.h"

#include "common/error.h"
#include "common/params/collectives.h"

namespace weft {
namespace {

constexpr std::chrono::minutes kTimeRemembered{10};

// Every pair of a few nodes; and of many, a neighbour and the furthest. Without TCP, all links are alike.
std::set<int> shifts_for(const Team& team) {
  const auto nodes = static_cast<int>(team.members.size());
  if (!team.members.front().address().starts_with("tcp://")) return {1};
  return {1, std::max(nodes / 2, 1), nodes <= 4 ? std::max(nodes - 1, 1) : 1};
}

// By worker: the one whose timings stand for it. A machine's workers all measure at once, so only as many do as it has
// cores for.
std::vector<int> choose_timers(const Team& team, const plan::Plan& plan) {
  std::vector<int> timers;
  // By machine: the threads that are timing, and its first worker.
  std::map<std::string, std::pair<int, int>> machines;
  for (int node = 0; node < team.count(plan::Node::WORKER); ++node) {
    if (plan.nodes(node).has_card()) {
      timers.push_back(node);
      continue;
    }
    auto& [threads, first] = machines.try_emplace(team.members[node].machine(), 0, node).first->second;
    threads += plan.nodes(node).threads();
    timers.push_back(threads <= team.members[node].machine_cores() ? node : first);
  }
  return timers;
}

// Probes run between hosts' memories. A card's tensors also cross its bus, here taken to be PCIe 4.
plan::Link between_devices(plan::Link link, const plan::Node& from, const plan::Node& to) {
  constexpr double kBusBytesPerSecond = 20e9;
  constexpr double kBusLatency = 20e-6;
  const int cards = (from.has_card() ? 1 : 0) + (to.has_card() ? 1 : 0);
  if (cards == 0) return link;
  link.set_bytes_per_second(std::min(link.bytes_per_second(), kBusBytesPerSecond));
  link.set_latency(link.latency() + cards * kBusLatency);
  // NCCL takes the weights, which are most of the bytes, off the hosts.
  if (can_team_up(from.card(), to.card())) link.set_work_per_byte(0);
  return link;
}

}  // namespace

plan::Survey describe_team(const Team& team) {
  plan::Survey survey;
  for (const wire::Member& member : team.members) {
    plan::Survey::Node& node = *survey.add_nodes();
    node.set_name(describe_member(member));
    node.set_host_name(member.host_name());
    node.set_machine(member.machine());
    node.set_memory(member.memory());
    node.set_machine_memory(member.machine_memory());
    if (member.node().has_card()) *node.mutable_card() = member.node().card();
  }
  return survey;
}

plan::Survey SurveyBook::survey(const proto::Job& job, const plan::DataShape& data, const Team& team,
                                const Measure& measure) {
  if (const auto now = Clock::now(); now > expiry_) {
    links_.clear();
    paces_.clear();
    expiry_ = now + kTimeRemembered;
  }
  wire::Assignment assignment;
  *assignment.mutable_job() = job;
  plan::Plan& plan = *assignment.mutable_plan();
  *plan.mutable_data() = data;
  for (const wire::Member& member : team.members) *plan.add_nodes() = member.node();
  team.give_threads(plan, [](int) { return true; });

  const int nodes = plan.nodes_size();
  const int workers = team.count(plan::Node::WORKER);
  const auto link_key = [&](int from, int to) {
    return std::pair(team.members[from].instance(), team.members.at(to).instance());
  };
  const size_t work = std::hash<std::string>()(fmt::format(
      "{}{}{}{} {} {}", job.net().SerializeAsString(), job.updater().SerializeAsString(), data.SerializeAsString(),
      job.batch_size(), static_cast<int>(job.precision()), static_cast<int>(job.cache())));
  const auto pace_key = [&](int node) {
    return std::pair(team.members[node].instance(), work + plan.nodes(node).threads());
  };

  wire::Probe wanted;
  for (const int shift : shifts_for(team)) {
    bool known = true;
    for (int node = 0; node < nodes; ++node) known = known && links_.contains(link_key(node, (node + shift) % nodes));
    if (!known) wanted.add_shifts(shift);
  }
  const std::vector<int> timers = choose_timers(team, plan);
  const bool lacks_paces = std::ranges::any_of(timers, [&](int node) { return !paces_.contains(pace_key(node)); });
  if (lacks_paces || !wanted.shifts().empty()) {
    std::vector<wire::Probe> probes(nodes, wanted);
    for (int node = 0; node < workers; ++node) {
      const wire::Member& member = team.members[node];
      probes[node].set_times_layers(lacks_paces && timers[node] == node);
      const auto sharers =
          std::ranges::count(team.members, member.machine(), [](const auto& other) { return other.machine(); });
      probes[node].set_memory(member.node().has_card() ? member.node().card().memory()
                                                       : std::min(member.memory(), member.machine_memory() / sharers));
    }
    const std::vector<plan::Survey::Node> findings = measure(assignment, probes);
    for (int node = 0; node < nodes; ++node) {
      for (const auto& [peer, link] : findings[node].links()) links_[link_key(node, peer)] = link;
      if (findings[node].has_pace()) paces_[pace_key(node)] = findings[node].pace();
    }
  }

  plan::Survey survey = describe_team(team);
  for (int node = 0; node < nodes; ++node) {
    plan::Survey::Node& facts = *survey.mutable_nodes(node);
    facts.set_threads(plan.nodes(node).threads());
    facts.set_machine_cores(team.members[node].machine_cores());
    if (node < workers && !paces_.contains(pace_key(timers[node])))
      throw LinkError("a worker's measurements were lost");
    if (node < workers) *facts.mutable_pace() = paces_.at(pace_key(timers[node]));
    for (int peer = 0; peer < nodes; ++peer) {
      if (const auto link = links_.find(link_key(node, peer)); link != links_.end())
        (*facts.mutable_links())[peer] = between_devices(link->second, plan.nodes(node), plan.nodes(peer));
    }
    if (nodes > 1 && facts.links().empty()) throw LinkError("a node's measurements were lost");
  }
  return survey;
}

}  // namespace weft
