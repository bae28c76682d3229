#include "common/job/job_check.h"

#include <set>

#include <absl/strings/ascii.h>

#include "common/groups.h"
#include "common/job/field_error.h"
#include "common/params/updater.h"
#include "common/text.h"

namespace weft {
namespace {

// Well inside protobuf's own limit, which also counts the messages that carry a job between nodes.
constexpr int kMaxNesting = 32;
constexpr int kMostMicroBatches = 4096;

void check_nesting(const google::protobuf::RepeatedPtrField<proto::Layer>& layers, int depth) {
  for (const proto::Layer& layer : layers) {
    if (!layer.has_sequential()) continue;
    if (depth == kMaxNesting) throw FieldError(layer, "", "sequentials may be nested at most {} deep", kMaxNesting);
    check_nesting(layer.sequential().layer(), depth + 1);
  }
}

void check_groups(const proto::Cluster& cluster) {
  check_number(cluster, "groups", 1);
  if (cluster.groups() > cluster.workers()) {
    throw FieldError(cluster, "groups", "{} need a worker each, but the cluster has {}; set workers",
                     count_of(cluster.groups(), "group"), cluster.workers());
  }
  check_number(cluster.asynchronous(), "staleness", 0, 1000);
  const proto::LocalSteps& local = cluster.local_steps();
  check_number(local, "every", 1, 1e9);
  check_number(local, "outer_learning_rate", 0);
  check_number(local, "outer_momentum", 0, 0.999);
}

void check_strategy(const proto::Cluster& cluster) {
  const proto::Strategy& strategy = cluster.strategy();
  const auto refuse_unless = [&](bool holds, const char* field) {
    if (holds) return;
    throw FieldError(strategy, field, "the plan does not fit the job's cluster of {} and {}: look at its {}",
                     count_of(cluster.workers(), "worker"), count_of(cluster.servers(), "server"), field);
  };
  const std::set<int> workers(strategy.workers().begin(), strategy.workers().end());
  refuse_unless(!workers.empty() && std::ssize(workers) == strategy.workers_size() && *workers.begin() >= 0 &&
                    *workers.rbegin() < cluster.workers(),
                "workers");
  check_number(strategy, "groups", 1);
  const bool groups_are_free = !cluster.has_groups() && is_synchronous(cluster);
  refuse_unless(strategy.workers_size() % strategy.groups() == 0 &&
                    (groups_are_free || strategy.groups() == group_count(cluster)),
                "groups");
  const int positions = strategy.workers_size() / strategy.groups();
  refuse_unless(strategy.shares_size() == positions, "shares");
  refuse_unless(strategy.group_shares_size() == strategy.groups(), "group_shares");
  refuse_unless(strategy.threads().empty() || strategy.threads_size() == cluster.workers() + cluster.servers(),
                "threads");
  refuse_unless(!strategy.spares_servers() || !cluster.has_asynchronous(), "spares_servers");
  for (const char* field : {"shares", "group_shares"}) check_number(strategy, field, 0);
  check_number(strategy, "micro_batches", 1, kMostMicroBatches);
  check_number(strategy, "chunk_size", 1024, 1 << 24);
  check_number(strategy, "threads", 1, 1024);
  for (const proto::Strategy::Choice& choice : strategy.choices()) {
    check_number(choice, "workers", 0, positions - 1);
    refuse_unless(std::ssize(std::set(choice.workers().begin(), choice.workers().end())) == choice.workers_size(),
                  "choices");
  }
}

void check_cluster(const proto::Cluster& cluster) {
  check_number(cluster, "workers", 1, kMaxNodesOfARole);
  check_number(cluster, "servers", 0, kMaxNodesOfARole);
  check_number(cluster, "timeout_seconds", 1);
  check_number(cluster, "micro_batches", 1, kMostMicroBatches);
  check_groups(cluster);
  if (cluster.has_strategy()) check_strategy(cluster);
  check_number(cluster, "shares", 0);
  if (cluster.shares().empty()) return;
  if (cluster.shares_size() != cluster.workers()) {
    throw FieldError(cluster, "shares", "shares has {}, but the cluster has {}; give one for each",
                     count_of(cluster.shares_size(), "number"), count_of(cluster.workers(), "worker"));
  }
  if (std::ranges::max(cluster.shares()) == 0)
    throw FieldError(cluster, "shares", "at least one share must be above 0");
}

void check_evaluation(const proto::Evaluation& settings) {
  for (const char* field : {"top_k", "patience"}) check_number(settings, field, 1);
  check_number(settings, "every_steps", 1, 1e15);
  check_number(settings, "every_epochs", 1, 1e6);
  check_number(settings, "min_delta", 0);
  if (settings.has_min_delta()) require_field(settings, "patience", "evaluate with min_delta", "5");
}

}  // namespace

void check_job(const proto::Job& job) {
  // The name is printed on terminals.
  if (job.name().size() > 255 || std::ranges::any_of(job.name(), absl::ascii_iscntrl)) {
    throw FieldError(job, "name", "the job's name must be one line of plain text, of at most 255 bytes");
  }
  require_field(job, "batch_size", "the job", "64");
  check_number(job, "batch_size", 1, 1 << 24);
  require_choice(job, "end", "the job");
  check_number(job, "steps", 0, 1e15);
  check_number(job, "epochs", 0, 1e6);

  require_field(job, "data", "the job", R"({ train { npy { inputs: "x.npy" labels: "y.npy" } } })");
  require_field(job.data(), "train", "data", R"({ npy { inputs: "x.npy" labels: "y.npy" } })");
  check_number(job.data(), "scale", std::numeric_limits<float>::lowest());
  check_number(job.data(), "padding", std::numeric_limits<int32_t>::lowest(), std::numeric_limits<int32_t>::max());
  check_evaluation(job.evaluate());
  require_field(job, "net", "the job", "{ layer { dense { units: 10 } } layer { softmax_loss {} } }");
  check_nesting(job.net().layer(), 0);
  require_field(job, "updater", "the job", "{ learning_rate: 0.01 sgd {} }");
  check_updater(job.updater());
  check_cluster(job.cluster());
  check_number(job.checkpoint(), "every_steps", 1, 1e15);
  check_number(job.checkpoint(), "every_seconds", 0);
  check_number(job.checkpoint(), "keep", 1);

  if (job.has_init()) require_field(job.init(), "file", "init", R"("model.safetensors")");
  for (const auto& rename : job.init().rename()) {
    require_field(rename, "from", "rename", R"("old_name")");
    require_field(rename, "to", "rename", R"("new_name")");
  }
}

}  // namespace weft
