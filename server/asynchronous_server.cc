#include "server/asynchronous_server.h"

#include <cstring>
#include <ranges>
#include <set>

#include "common/params/narrowing.h"
#include "common/params/updater.h"
#include "server/parameter_server.h"

namespace weft {
namespace {

// In multiples of the updates that a gradient misses. One only makes up for the velocity that is known. More also damps
// the swings that the unknown gradients cause, and on a quadratic loss three is about the most stable.
constexpr int kLookAhead = 3;

std::vector<int> users_in_turn(const plan::Plan& plan, const Shard& shard, int chunk, int turn) {
  std::vector<int> users = shard.other_users(plan.chunks(chunk).bucket());
  std::erase_if(users, [&](int user) { return turn_of(plan.cluster(), user) != turn; });
  return users;
}

class AsynchronousServer final : public Role {
 public:
  AsynchronousServer(const plan::Plan& plan, int node, Channels& channels, std::unique_ptr<Device> device)
      : plan_(plan), channels_(channels), machine_(std::move(device), channels), shard_(plan, node, machine_.arena()) {
    for (int turn = 0; turn < turn_count(plan.cluster()); ++turn) {
      const Answers answers = answer_scripts(plan, shard_, turn, machine_.arena());
      Customer& group = groups_.emplace_back(Program(server_script(plan, shard_, turn), machine_),
                                             Program(answers.ahead, machine_), Program(answers.exact, machine_));
      for (const int chunk : shard_.chunks()) {
        for (const int user : users_in_turn(plan, shard_, chunk, turn))
          group.gradients.push_back(&channels.inlet({Traffic::kWeightGradient, chunk, user}));
      }
    }
    connect_servers(node);
    shard_.connect(channels);
    machine_.allocate();
  }

  void start(const wire::Start& start) override {
    machine_.start(start);
    shard_.load(machine_, start);
    updates_ = start.step();
    for (int turn = 0; turn < std::ssize(groups_); ++turn) {
      groups_[turn].step = next_step_of(plan_.cluster(), turn, start.step());
      groups_[turn].exact_answer.run(groups_[turn].tick = start.step());
    }
  }

  // It may apply the steps of later orders too, but no group passes a snapshot before the answer that follows it.
  void obey(const wire::Order& order) override {
    if (shard_.chunks().empty()) return;
    while (oldest_step() < order.end()) {
      int64_t turn = 0;
      machine_.timesheet().begin_step();
      machine_.timesheet().record({Use::kWaiting, "wait for a group"}, updates_,
                                  [&] { turn = leader_ != nullptr ? follow() : lead(); });
      apply(groups_.at(turn));
      answer_those_up_to(std::ranges::min_element(groups_, {}, &Customer::applied)->applied +
                         plan_.cluster().asynchronous().staleness());
    }
    machine_.report_time(coordinator_number(plan_));
    if (!order.snapshot()) return;
    answer_those_up_to(updates_);
    for (Customer& group : groups_) group.exact_answer.run(++group.tick);
    shard_.save(machine_, order);
  }

 private:
  // One group, as this server sees it.
  struct Customer {
    Program update, answer, exact_answer;
    std::vector<Channels::Inlet*> gradients;
    // The step whose gradient comes next, how many have been applied, and what its messages are stamped with.
    int64_t step = 0, applied = 0, tick = 0;
    bool waits = false;
  };

  void connect_servers(int node) {
    std::set<int> owners;
    for (const plan::Chunk& chunk : plan_.chunks()) {
      if (chunk.owner() >= worker_count(plan_)) owners.insert(chunk.owner());
    }
    if (!owners.contains(node)) return;
    if (node != *owners.begin()) {
      leader_ = &channels_.inlet({Traffic::kTurn, 0, *owners.begin()});
      return;
    }
    for (const int owner : owners | std::views::drop(1))
      followers_.push_back(&channels_.outlet({Traffic::kTurn, 0, owner}));
  }

  int64_t oldest_step() const { return std::ranges::min_element(groups_, {}, &Customer::step)->step; }

  void answer_those_up_to(int64_t applied) {
    for (Customer& group : groups_) {
      if (group.applied <= applied && std::exchange(group.waits, false)) group.answer.run(++group.tick);
    }
  }

  // Of the groups whose whole gradient is here, the one that is furthest behind.
  int64_t lead() {
    std::vector<const std::vector<Channels::Inlet*>*> sets;
    std::vector<const Customer*> queue;
    for (const Customer& group : groups_) queue.push_back(&group);
    std::ranges::sort(queue, {}, &Customer::step);
    for (const Customer* group : queue) sets.push_back(&group->gradients);
    const auto turn = std::make_shared<int64_t>(queue[channels_.await_any(sets)] - groups_.data());
    for (Channels::Outlet* follower : followers_) {
      channels_.reclaim(*follower);
      channels_.send(*follower, updates_, {std::as_bytes(std::span(turn.get(), 1)), turn});
    }
    return *turn;
  }

  int64_t follow() {
    int64_t turn = 0;
    std::memcpy(&turn, channels_.receive(*leader_, updates_, sizeof(turn)), sizeof(turn));
    channels_.release(*leader_);
    return turn;
  }

  void apply(Customer& group) {
    shard_.begin_step(machine_.device(), update_scalars(plan_.updater(), group.step, plan_.steps(), updates_++));
    group.update.run(group.tick);
    shard_.end_step(machine_.device(), group.step);
    group.step += std::ssize(groups_);
    ++group.applied;
    group.waits = true;
  }

  const plan::Plan& plan_;
  Channels& channels_;
  Machine machine_;
  Shard shard_;
  std::vector<Customer> groups_;
  Channels::Inlet* leader_ = nullptr;
  std::vector<Channels::Outlet*> followers_;
  int64_t updates_ = 0;
};

}  // namespace

std::unique_ptr<Role> make_asynchronous_server(const plan::Plan& plan, int node, Channels& channels,
                                               std::unique_ptr<Device> device) {
  return std::make_unique<AsynchronousServer>(plan, node, channels, std::move(device));
}

Answers answer_scripts(const plan::Plan& plan, const Shard& shard, int turn, Arena& arena) {
  std::map<int, Tensor> copies;
  for (const int chunk : shard.chunks()) copies[chunk] = arena.reserve(shard.value(chunk).shape());
  const auto write = [&](int updates_ahead) {
    Script script;
    for (const auto& [chunk, copy] : copies) {
      const std::vector<int> users = users_in_turn(plan, shard, chunk, turn);
      for (const int user : users)
        script.emplace_back(Transfer{Transfer::Kind::kReclaim, {Traffic::kWeight, chunk, user}, copy});
      shard.write_look_ahead(script, chunk, updates_ahead, copy);
      for (const int user : users)
        script.emplace_back(Transfer{Transfer::Kind::kSend, {Traffic::kWeight, chunk, user}, copy});
    }
    narrow_transfers(script, plan);
    return script;
  };
  return {write(kLookAhead * missed_updates(plan.cluster())), write(0)};
}

}  // namespace weft
