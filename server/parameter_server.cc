#include "server/parameter_server.h"

#include <set>

#include "common/params/shard_update.h"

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
    shard_.load(machine_, start);
    publish_.run(start.step());
  }

  void obey(const wire::Order& order) override {
    if (shard_.chunks().empty()) return;
    for (int64_t step = order.begin(); step < order.end(); ++step) {
      shard_.begin_step(machine_.device(), step);
      step_.run(step);
      shard_.end_step(machine_.device(), step);
    }
    if (order.snapshot()) shard_.save(machine_, order.end());
  }

 private:
  const plan::Plan& plan_;
  Machine machine_;
  Shard shard_;
  Program publish_;
  Program step_;
};

}  // namespace

Duties server_duties(DeviceFactory make_device) {
  return {.make_role = [make_device = std::move(make_device)](const wire::Assignment& assignment, Channels& channels) {
    const plan::Plan& plan = assignment.plan();
    return std::make_unique<ParameterServer>(plan, assignment.node(), channels,
                                             make_device({plan.nodes(assignment.node()).threads()}));
  }};
}

Script server_script(const plan::Plan& plan, const Shard& shard) {
  // A chunk is complete once its earliest piece is. Within a piece, chunks leave and are needed first to last.
  std::vector<int> chunks = shard.chunks();
  std::ranges::stable_sort(chunks, std::greater(),
                           [&](int chunk) { return pieces_in(plan, plan.chunks(chunk)).front(); });
  Script script;
  ShardUpdate update(shard, script);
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
  return script;
}

}  // namespace weft
