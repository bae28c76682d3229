#include "common/plan_queries.h"

#include <fmt/format.h>

#include "common/text.h"

namespace weft {

int worker_count(const plan::Plan& plan) {
  return static_cast<int>(std::ranges::count(plan.nodes(), plan::Node::WORKER, &plan::Node::role));
}

bool is_used(const plan::Plan& plan, int node) {
  if (plan.nodes(node).role() == plan::Node::SERVER) return !plan.cluster().strategy().spares_servers();
  return std::ranges::contains(plan.parts(), node, &plan::Part::worker);
}

double samples_per_step(const plan::Plan& plan) {
  const int64_t samples = plan.data().train_samples();
  return static_cast<double>(samples) / static_cast<double>(ceil_div(samples, plan.batch_size()));
}

std::string name_of(const plan::Node& node) {
  const std::string role = node.role() == plan::Node::WORKER ? "worker" : "server";
  return node.has_rank() ? fmt::format("{} {}", role, node.rank()) : role;
}

std::string describe_steps(const plan::Plan& plan, int64_t first_step) {
  return first_step == 0 ? "for " + count_of(plan.steps(), "step")
                         : fmt::format("from step {} to {}", first_step, plan.steps());
}

std::vector<std::string> node_names(const plan::Plan& plan) {
  std::vector<std::string> names;
  for (const plan::Node& node : plan.nodes()) names.push_back(name_of(node));
  names.emplace_back("the coordinator");
  return names;
}

std::vector<std::string> remarks_on(const plan::Plan& plan) {
  const proto::Cluster& cluster = plan.cluster();
  std::vector<std::string> remarks;
  const auto leave_out = [&](const char* role, Range ranks, const char* reason, const auto& is_left_out) {
    std::vector<int> out;
    for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
      if (is_left_out(rank)) out.push_back(rank);
    }
    if (!out.empty())
      remarks.push_back(
          fmt::format("leaving out {}{} {}, {}", role, out.size() > 1 ? "s" : "", format_ranks(out), reason));
  };
  const auto is_idle = [&](int worker) { return turn_of(cluster, worker) < 0; };
  const int grouped = group_count(cluster) * group_size(cluster);
  constexpr const char* kSlows = "which would only slow the job";
  leave_out("worker", {0, grouped}, kSlows, is_idle);
  leave_out("worker", {grouped, cluster.workers()}, "so that the groups are equal", is_idle);
  leave_out("server", {0, cluster.servers()}, kSlows, [&](int) { return cluster.strategy().spares_servers(); });
  return remarks;
}

Box to_box(const plan::Box& box) {
  Box ranges;
  for (int dim = 0; dim < box.begin_size(); ++dim) ranges.push_back({box.begin(dim), box.end(dim)});
  return ranges;
}

plan::Box to_proto(const Box& box) {
  plan::Box message;
  for (const Range& range : box) {
    message.add_begin(range.begin);
    message.add_end(range.end);
  }
  return message;
}

Range range_of(const plan::Piece& piece) {
  return {piece.offset(), piece.offset() + element_count(shape_of(to_box(piece.box())))};
}

Shape piece_space(const plan::Parameter& parameter) {
  return to_shape(parameter.piece_shape().empty() ? parameter.shape() : parameter.piece_shape());
}

std::span<const int32_t> pieces_in(const plan::Plan& plan, const plan::Chunk& chunk) {
  const auto& in_bucket = plan.buckets(chunk.bucket()).pieces();
  const std::span pieces(in_bucket.data(), in_bucket.size());
  return {std::ranges::partition_point(pieces, [&](int at) { return range_of(plan.pieces(at)).end <= chunk.begin(); }),
          std::ranges::partition_point(pieces, [&](int at) { return plan.pieces(at).offset() < chunk.end(); })};
}

void for_each_stretch(const plan::Plan& plan, const plan::Chunk& chunk,
                      const std::function<void(int, int64_t, Range)>& visit) {
  for (const int index : pieces_in(plan, chunk)) {
    const plan::Piece& piece = plan.pieces(index);
    const Range shared = intersect(range_of(piece), range_of(chunk));
    for_each_stretch(piece_space(plan.parameters(piece.parameter())), to_box(piece.box()),
                     {shared.begin - piece.offset(), shared.end - piece.offset()},
                     [&](int64_t in_whole, int64_t in_piece, int64_t count) {
                       const int64_t in_chunk = piece.offset() + in_piece - chunk.begin();
                       visit(piece.parameter(), in_whole, {in_chunk, in_chunk + count});
                     });
  }
}

}  // namespace weft
