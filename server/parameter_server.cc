#include "server/parameter_server.h"

#include <set>

#include "common/params/narrowing.h"
#include "common/params/shard_update.h"
#include "common/params/updater.h"
#include "server/asynchronous_server.h"

namespace weft {
namespace {

class ParameterServer final : public Role {
 public:
  ParameterServer(const plan::Plan& plan, int node, Channels& channels, std::unique_ptr<Device> device)
      : plan_(plan),
        machine_(std::move(device), channels),
        shard_(plan, node, machine_.arena()),
        publish_(shard_.publish_script(), machine_),
        step_(server_script(plan, shard_), machine_) {
    shard_.connect(channels);
    machine_.allocate();
  }

  void start(const wire::Start& start) override {
    machine_.start(start);
    tick_ = updated_step_ = start.step();
    shard_.load(machine_, start);
    publish_.run(tick_);
  }

  void obey(const wire::Order& order) override {
    if (shard_.chunks().empty()) return;
    const int64_t period = reconciliation_period(plan_.cluster());
    while (updated_step_ + period <= order.end()) update(updated_step_ + period);
    machine_.report_time(coordinator_number(plan_));
    if (!order.snapshot()) return;
    if (updated_step_ < order.end()) update(order.end());
    shard_.save(machine_, order);
  }

 private:
  // For the steps up to `end`: one or, with local steps, all since the last reconciliation.
  void update(int64_t end) {
    const int64_t step = end - 1;
    machine_.timesheet().begin_step();
    shard_.begin_step(machine_.device(), plan_.cluster().has_local_steps()
                                             ? kOuterScalars
                                             : update_scalars(plan_.updater(), step, plan_.steps(), step));
    step_.run(tick_++);
    shard_.end_step(machine_.device(), step);
    updated_step_ = end;
  }

  const plan::Plan& plan_;
  Machine machine_;
  Shard shard_;
  Program publish_;
  Program step_;
  // What messages are stamped with: the first step's number, and one more for each update.
  int64_t tick_ = 0;
  int64_t updated_step_ = 0;
};

}  // namespace

Duties server_duties(DeviceFactory make_device) {
  const auto make_role = [make_device = std::move(make_device)](const wire::Assignment& assignment,
                                                                Channels& channels) -> std::unique_ptr<Role> {
    const plan::Plan& plan = assignment.plan();
    std::unique_ptr<Device> device = make_device({plan.nodes(assignment.node()).threads()});
    if (plan.cluster().has_asynchronous())
      return make_asynchronous_server(plan, assignment.node(), channels, std::move(device));
    return std::make_unique<ParameterServer>(plan, assignment.node(), channels, std::move(device));
  };
  return {make_role};
}

Script server_script(const plan::Plan& plan, const Shard& shard, std::optional<int> turn) {
  // A chunk is complete once its earliest piece is. Within a piece, chunks leave and are needed first to last.
  std::vector<int> chunks = shard.chunks();
  std::ranges::stable_sort(chunks, std::greater(),
                           [&](int chunk) { return pieces_in(plan, plan.chunks(chunk)).front(); });
  Script script;
  ShardUpdate update(shard, script, turn);
  std::set<int> tables;
  for (const int chunk : chunks) {
    const int bucket = plan.chunks(chunk).bucket();
    if (!goes_by_row(plan.buckets(bucket))) {
      update.add_chunk(chunk);
    } else if (tables.insert(bucket).second) {
      update.add_rows(bucket);
    }
  }
  update.finish();
  reclaim_temporaries(script);
  narrow_transfers(script, plan);
  return script;
}

}  // namespace weft
