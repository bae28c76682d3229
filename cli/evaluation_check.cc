#include "cli/evaluation_check.h"

#include <fmt/ranges.h>

#include <ranges>

#include "server/referee.h"
#include "server/scoreboard.h"
#include "worker/runtime/tally.h"

namespace weft {

void check_metric(const proto::Job& job, const Graph& graph, const plan::DataShape& data) {
  const proto::Evaluation& settings = job.evaluate();
  if (!keeps_best(settings)) return;
  if (data.test_samples() == 0) {
    throw FieldError(job, "evaluate",
                     "evaluate needs test data; give data a test source, or holdout {{ fraction: 0.1 }}");
  }
  // Which metrics there are shows on any test that has two classes.
  wire::Report::Test trial;
  const std::array<op::Verdict, 2> verdicts{{{.label = 0}, {.label = 1}}};
  const LossSpec& loss = *graph.layers[graph.main_loss()].definition.loss;
  Tally(loss, settings, trial).add(std::span(verdicts).first(std::min<int64_t>(loss.classes, 2)));
  const std::map<std::string, double> figures = figures_of(summarize(trial, data));
  if (figures.contains(settings.metric())) return;
  throw FieldError(settings, "metric", "this net has no metric {:?}; it has {}", settings.metric(),
                   fmt::join(figures | std::views::keys, ", "));
}

}  // namespace weft
