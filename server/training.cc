#include "server/training.h"

#include <cmath>
#include <utility>

#include "common/error.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

Edge stored_edge(const plan::Plan& plan, int chunk) {
  return {Traffic::kStoredWeight, chunk, plan.chunks(chunk).owner()};
}

// One chunk is in memory at a time, here and in collect_model.
void send_initial_weights(const Run& run, Channels& channels) {
  for (int chunk = 0; chunk < run.plan.chunks_size(); ++chunk) {
    const auto values =
        std::make_shared<std::vector<float>>(run.initial_weights->read(run.plan, run.plan.chunks(chunk)));
    Channels::Outlet& outlet = channels.outlet(stored_edge(run.plan, chunk));
    channels.send(outlet, 0, {std::as_bytes(std::span(*values)), values});
    channels.reclaim(outlet);
  }
}

void collect_model(const Run& run, Channels& channels) {
  const plan::Plan& plan = run.plan;
  for (int chunk = 0; chunk < plan.chunks_size(); ++chunk) {
    Channels::Inlet& inlet = channels.inlet(stored_edge(plan, chunk));
    const size_t bytes = range_of(plan.chunks(chunk)).size() * sizeof(float);
    const auto* values = reinterpret_cast<const float*>(channels.receive(inlet, plan.steps(), bytes));
    for_each_stretch(plan, plan.chunks(chunk), [&](int parameter, int64_t first, Range place) {
      const std::span stretch(values + place.begin, place.size());
      if (!all_finite(stretch)) {
        throw RunError("{} is NaN or infinite after step {}, so no model was saved; try a lower learning_rate",
                       plan.parameters(parameter).name(), plan.steps());
      }
      if (is_in_model(plan.parameters(parameter))) run.folder.write_model(parameter, first, stretch);
    });
    channels.release(inlet);
  }
  run.folder.commit_model();
}

void record_steps(const Run& run, std::vector<StepResult> steps, Outcome& outcome) {
  const auto bad =
      std::ranges::find_if(steps, [](const StepResult& step) { return !std::isfinite(static_cast<float>(step.loss)); });
  const int64_t bad_step = bad == steps.end() ? 0 : bad->step;
  steps.erase(bad, steps.end());
  run.folder.append(steps);
  for (const StepResult& step : steps) run.on_step(outcome.last_step.emplace(step));
  if (bad_step != 0) {
    throw RunError("the loss is NaN or infinite at step {}; try a lower learning_rate, or scale the data", bad_step);
  }
}

}  // namespace

Outcome lead_training(const Run& run, Channels& channels, const std::function<wire::Envelope()>& next_event) {
  // Nothing may be sent until everyone has opened their edges.
  for (int chunk = 0; chunk < run.plan.chunks_size(); ++chunk) channels.inlet(stored_edge(run.plan, chunk));
  for (int ready = 0; ready < run.plan.nodes_size();) ready += next_event().has_ready() ? 1 : 0;
  wire::Envelope start;
  start.mutable_start();
  for (int node = 0; node < run.plan.nodes_size(); ++node) channels.tell(node, start);
  if (run.initial_weights) send_initial_weights(run, channels);

  Outcome outcome;
  Scoreboard scoreboard(run.plan);
  int done = 0;
  const auto handle_next_event = [&] {
    const wire::Envelope event = next_event();
    if (event.has_report()) record_steps(run, scoreboard.add(event.from(), event.report()), outcome);
    if (!event.has_done()) return;
    ++done;
    for (size_t kind = 0; kind < kTrafficKinds && std::cmp_less(kind, event.done().bytes_sent_size()); ++kind) {
      outcome.bytes_sent[kind] += event.done().bytes_sent(static_cast<int>(kind));
    }
  };

  while ((outcome.last_step ? outcome.last_step->step : 0) < run.plan.steps()) handle_next_event();
  collect_model(run, channels);
  while (done < run.plan.nodes_size()) handle_next_event();
  outcome.test = scoreboard.test();
  if (outcome.test && !std::isfinite(static_cast<float>(outcome.test->loss()))) {
    throw RunError("the test loss is NaN or infinite; the model is saved as {}", run.folder.model_path().string());
  }
  if (outcome.test) run.folder.append(*outcome.test);
  return outcome;
}

}  // namespace weft
