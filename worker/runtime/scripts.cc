#include "worker/runtime/scripts.h"

#include <ranges>

#include "worker/plan/pipeline.h"
#include "worker/runtime/script_writer.h"

namespace weft {
namespace {

// The worker's parts; or of those, the layer's and all that lead to it.
std::vector<const plan::Part*> parts_of(const plan::Plan& plan, int worker, std::optional<WorkerScripts::Shown> shown) {
  std::vector<const plan::Part*> parts;
  std::set<int> needed;
  for (const plan::Part& part : plan.parts() | std::views::reverse) {
    if (part.worker() != worker) continue;
    if (shown) {
      const auto is_needed = [&](int value) { return needed.contains(value); };
      if (!(part.has_compute() && part.layer() == shown->layer) && std::ranges::none_of(part.outputs(), is_needed))
        continue;
      needed.insert(part.inputs().begin(), part.inputs().end());
    }
    parts.push_back(&part);
  }
  std::ranges::reverse(parts);
  return parts;
}

}  // namespace

WorkerScripts::WorkerScripts(const Graph& graph, const plan::Plan& plan, int worker, Arena& arena,
                             std::optional<Shown> shown)
    : graph_(graph),
      plan_(plan),
      worker_(worker),
      parts_(parts_of(plan, worker, shown)),
      leads_(pipeline_leads(graph, plan)),
      weights_(plan, worker, arena) {
  for (const plan::Part& part : parts_ | std::views::transform([](const plan::Part* own) -> auto& { return *own; })) {
    if (!part.has_compute()) continue;
    for (const int piece : part.pieces()) {
      if (piece < 0 || !is_carried(plan.parameters(plan.pieces(piece).parameter()))) continue;
      test_states_[piece] = arena.reserve(weights_.value(piece).shape());
    }
    const std::optional<LossSpec>& loss = graph.layers.at(part.layer()).definition.loss;
    if (loss) losses_.push_back(&part);
    if (loss && part.layer() == graph.main_loss() && plan.data().test_samples() > 0) {
      const Box box = to_box(plan.values(part.inputs(0)).box());
      // The parts of a loss that is cut by class all reach the same verdicts.
      if (box.back().begin == 0) judged_rows_ = box[0];
      verdicts_ = arena.reserve(
          {micro_batches(plan), box[0].size(), loss->targets * int64_t{sizeof(op::Verdict) / sizeof(float)}});
    }
  }
  const int turn = turn_of(plan.cluster(), worker);
  for (const plan::Part& part : plan.parts()) {
    if (!part.has_compute() || !graph.layers[part.layer()].definition.has_exchanges()) continue;
    if (turn_of(plan.cluster(), part.worker()) == turn) siblings_[part.layer()].push_back(&part);
  }
  if (shown) reserve_output(*shown, arena);
  reserve_feeds(arena);
  step_ = arena.reserve({sizeof(int64_t) / sizeof(float)});
  loss_scales_ = arena.reserve({std::ssize(losses_)});
  loss_totals_ = arena.reserve({micro_batches(plan), std::ssize(losses_)});
}

void WorkerScripts::reserve_feeds(Arena& arena) {
  std::map<std::pair<int, bool>, Range> needed;
  for (const plan::Part* part : parts_) {
    if (!part->has_read()) continue;
    const plan::Value& value = plan_.values(part->outputs(0));
    const Range wanted = to_box(value.box())[0];
    Range& rows = needed.try_emplace({part->read(), value.ids()}, wanted).first->second;
    rows = {std::min(rows.begin, wanted.begin), std::max(rows.end, wanted.end)};
  }
  for (const auto& [source, rows] : needed) {
    Shape shape = graph_.fields[source.first].shape;
    shape[0] = micro_batches(plan_) * rows.size();
    feeds_.push_back({{source.first, source.second, rows},
                      arena.reserve(shape, source.second ? DataType::kInt32 : DataType::kFloat32)});
  }
}

void WorkerScripts::reserve_output(const Shown& shown, Arena& arena) {
  Shape shape = shape_of(to_box(plan_.values(parts_.back()->outputs(0)).box()));
  if (shown.by_stretch) {
    const int64_t length = std::exchange(shape[1], 1);
    times_ = arena.reserve({length}, DataType::kInt32);
    for (const plan::Part* part : parts_) {
      if (!part->has_compute() || !graph_.layers[part->layer()].definition.remembers) continue;
      std::vector<Tensor>& memories = memories_[part->layer()];
      for (const int64_t width : *graph_.layers[part->layer()].definition.remembers)
        memories.push_back(arena.reserve({length, width}));
    }
  }
  output_ = arena.reserve(shape);
}

Script WorkerScripts::write_stretch(int64_t steps) const {
  return ScriptWriter(*this, Mode::kTest, 1, Range{0, steps}).write();
}

Script WorkerScripts::write(Mode mode, int64_t samples) const { return ScriptWriter(*this, mode, samples).write(); }

Script WorkerScripts::forget_script(Mode mode) const {
  Script script;
  for (const auto& [piece, state] : test_states_) script.emplace_back(op::Sum{carried_state(piece, mode), {}});
  return script;
}

std::vector<std::pair<Mode, int64_t>> step_kinds(const plan::Plan& plan) {
  const int64_t batch = plan.batch_size();
  const int64_t train = plan.data().train_samples();
  const int64_t test = plan.data().test_samples();
  std::vector<std::pair<Mode, int64_t>> kinds{{Mode::kTrain, batch}};
  if (train % batch != 0 && plan.steps() > train / batch) kinds.emplace_back(Mode::kTrain, train % batch);
  if (test >= batch) kinds.emplace_back(Mode::kTest, batch);
  if (test % batch != 0) kinds.emplace_back(Mode::kTest, test % batch);
  return kinds;
}

Cache cache_of(const proto::Job& job) {
  if (job.cache() == proto::Cache::NONE) return Cache::kNone;
  return job.cache() == proto::Cache::HOST ? Cache::kHost : Cache::kDevice;
}

}  // namespace weft
