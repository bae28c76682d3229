#include "server/referee.h"

#include "common/error.h"
#include "common/tensor/shape.h"
#include "server/scoreboard.h"

namespace weft {

bool keeps_best(const proto::Evaluation& settings) {
  return settings.interval_case() != proto::Evaluation::INTERVAL_NOT_SET || settings.has_metric() ||
         settings.has_patience();
}

bool is_out_of_patience(const proto::Evaluation& settings, const stored::Standing& standing) {
  return settings.has_patience() && standing.metric() == settings.metric() && standing.misses() >= settings.patience();
}

std::string describe(const stored::Standing& standing) {
  return fmt::format("Best {} {:.4f}, at step {}", standing.metric(), standing.best(), standing.best_step());
}

Referee::Referee(const proto::Evaluation& settings, const plan::Plan& plan, stored::Standing earlier)
    : settings_(settings), standing_(std::move(earlier)) {
  if (!keeps_best(settings) || plan.data().test_samples() == 0) return;
  const int64_t epoch = ceil_div(plan.data().train_samples(), plan.batch_size());
  period_ = settings.has_every_steps() ? settings.every_steps() : std::max<int64_t>(settings.every_epochs(), 1) * epoch;
}

int64_t Referee::next_due(int64_t step) const {
  return period_ > 0 ? (step / period_ + 1) * period_ : std::numeric_limits<int64_t>::max() / 2;
}

bool Referee::judge(const wire::TestResult& test, bool was_due) {
  // Best weights that an earlier part of the run has kept must not go stale.
  if (period_ == 0 && !standing_.has_best()) return false;
  const std::string metric = period_ > 0 ? settings_.metric() : standing_.metric();
  const std::map<std::string, double> figures = figures_of(test);
  if (!figures.contains(metric))
    throw InputError("evaluate: this test data gives no {}; choose another metric", metric);
  if (standing_.metric() != metric) standing_.Clear();
  standing_.set_metric(metric);

  const double value = figures.at(metric);
  const auto gain_on = [&](double earlier) {
    return metric.ends_with("accuracy") || metric == "auc" ? value - earlier : earlier - value;
  };
  if (was_due) {
    const bool improves = !standing_.has_mark() || gain_on(standing_.mark()) > settings_.min_delta();
    if (improves) standing_.set_mark(value);
    standing_.set_misses(improves ? 0 : standing_.misses() + 1);
    standing_.set_counted_step(test.step());
  }
  if (standing_.has_best() && gain_on(standing_.best()) <= 0) return false;
  standing_.set_best(value);
  standing_.set_best_step(test.step());
  return true;
}

}  // namespace weft
