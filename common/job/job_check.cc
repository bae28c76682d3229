#include "common/job/job_check.h"

#include <absl/strings/ascii.h>

#include "common/job/field_error.h"
#include "common/params/updater.h"
#include "common/text.h"

namespace weft {
namespace {

// Well inside protobuf's own limit, which also counts the messages that carry a job between nodes.
constexpr int kMaxNesting = 32;

void check_nesting(const google::protobuf::RepeatedPtrField<proto::Layer>& layers, int depth) {
  for (const proto::Layer& layer : layers) {
    if (!layer.has_sequential()) continue;
    if (depth == kMaxNesting) throw FieldError(layer, "", "sequentials may be nested at most {} deep", kMaxNesting);
    check_nesting(layer.sequential().layer(), depth + 1);
  }
}

void check_cluster(const proto::Cluster& cluster) {
  check_number(cluster, "workers", 1, kMaxNodesOfARole);
  check_number(cluster, "servers", 0, kMaxNodesOfARole);
  check_number(cluster, "timeout_seconds", 1);
  check_number(cluster, "micro_batches", 1, 4096);
  check_number(cluster, "shares", 0);
  if (cluster.shares().empty()) return;
  if (cluster.shares_size() != cluster.workers()) {
    throw FieldError(cluster, "shares", "shares has {}, but the cluster has {}; give one for each",
                     count_of(cluster.shares_size(), "number"), count_of(cluster.workers(), "worker"));
  }
  if (std::ranges::max(cluster.shares()) == 0)
    throw FieldError(cluster, "shares", "at least one share must be above 0");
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
  check_number(job.evaluate(), "top_k", 1);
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
