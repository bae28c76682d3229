#include "common/params/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/job/field_error.h"

namespace weft {
namespace {

using proto::Schedule;

double base_rate(const proto::Updater& updater) {
  if (updater.has_learning_rate()) return updater.learning_rate();
  if (updater.has_adagrad() || updater.has_rmsprop()) return 0.01;
  if (updater.has_adadelta()) return 1;
  return updater.has_adamax() ? 0.002 : 0.001;
}

void check_table(const Schedule::Table& table) {
  require_field(table, "steps", "table", "[1000, 2000]");
  for (const char* field : {"steps", "rates", "gamma"}) check_number(table, field, 0);
  if (std::ranges::adjacent_find(table.steps(), std::greater_equal()) != table.steps().end()) {
    throw FieldError(table, "steps", "the table's steps must rise");
  }
  if (!table.rates().empty() && table.rates_size() != table.steps_size()) {
    throw FieldError(table, "rates", "the table has {} steps but {} rates; give a rate for each", table.steps_size(),
                     table.rates_size());
  }
}

double after_warm_up(const Schedule& schedule, double base, int64_t step, int64_t steps) {
  const int64_t since = std::max<int64_t>(step - schedule.warmup_steps(), 0);
  const auto t = static_cast<double>(since);
  switch (schedule.kind_case()) {
    case Schedule::kStep:
      return base * std::pow(schedule.step().gamma(), since / schedule.step().every_steps());
    case Schedule::kTable: {
      const Schedule::Table& table = schedule.table();
      const auto passed = std::ranges::upper_bound(table.steps(), step) - table.steps().begin();
      return passed > 0 && !table.rates().empty() ? table.rates(static_cast<int>(passed) - 1)
                                                  : base * std::pow(table.gamma(), passed);
    }
    case Schedule::kLinear:
    case Schedule::kCosine: {
      const Schedule::Descent& descent = schedule.has_linear() ? schedule.linear() : schedule.cosine();
      const int64_t length =
          descent.has_steps() ? descent.steps() : std::max<int64_t>(steps - schedule.warmup_steps(), 1);
      const double done = std::min(t / static_cast<double>(length), 1.0);
      return std::lerp(base, descent.final_rate(),
                       schedule.has_linear() ? done : (1 - std::cos(std::numbers::pi * done)) / 2);
    }
    case Schedule::kExponential:
      return base * std::pow(schedule.exponential().gamma(), t);
    case Schedule::kInverse:
      return base / std::pow(1 + schedule.inverse().gamma() * t, schedule.inverse().power());
    case Schedule::kInverseTime:
      return base / (1 + t / schedule.inverse_time().decay_steps());
    default:
      return base;
  }
}

}  // namespace

void check_schedule(const Schedule& schedule) {
  check_number(schedule, "warmup_steps", 0);
  if (schedule.has_step()) require_field(schedule.step(), "every_steps", "step", "1000");
  check_number(schedule.step(), "every_steps", 1);
  check_number(schedule.step(), "gamma", 0, 1);
  if (schedule.has_table()) check_table(schedule.table());
  for (const Schedule::Descent* descent : {&schedule.linear(), &schedule.cosine()}) {
    check_number(*descent, "final_rate", 0);
    check_number(*descent, "steps", 1);
  }
  if (schedule.has_exponential()) require_field(schedule.exponential(), "gamma", "exponential", "0.999");
  check_number(schedule.exponential(), "gamma", 0, 1);
  if (schedule.has_inverse()) require_field(schedule.inverse(), "gamma", "inverse", "0.0001");
  for (const char* field : {"gamma", "power"}) check_number(schedule.inverse(), field, 0);
  if (schedule.has_inverse_time()) require_field(schedule.inverse_time(), "decay_steps", "inverse_time", "1000");
  check_number(schedule.inverse_time(), "decay_steps", 1e-30);
}

double learning_rate_at(const proto::Updater& updater, int64_t step, int64_t steps) {
  const int64_t warm_up = updater.schedule().warmup_steps();
  const double warmth = step < warm_up ? static_cast<double>(step + 1) / static_cast<double>(warm_up) : 1;
  return warmth * after_warm_up(updater.schedule(), base_rate(updater), step, steps);
}

}  // namespace weft
