#include "server/history.h"

#include <fmt/format.h>

namespace weft {
namespace {

constexpr size_t kMostPoints = 1024;

// Further digits would only lengthen the page.
double rounded(double value) { return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr); }

}  // namespace

void History::Stretch::join(const Stretch& other) {
  for (const auto sum : {&Stretch::steps, &Stretch::step, &Stretch::loss, &Stretch::learning_rate, &Stretch::seconds})
    this->*sum += other.*sum;
  lowest_loss = std::min(lowest_loss, other.lowest_loss);
  highest_loss = std::max(highest_loss, other.highest_loss);
}

void History::add(const StepResult& step) {
  recent_.add(step);
  if (stretches_.empty() || stretches_.back().steps == stretch_length_) {
    if (stretches_.size() == kMostPoints) {
      for (size_t i = 0; i < kMostPoints / 2; ++i) (stretches_[i] = stretches_[2 * i]).join(stretches_[2 * i + 1]);
      stretches_.resize(kMostPoints / 2);
      stretch_length_ *= 2;
    }
    stretches_.emplace_back();
  }
  stretches_.back().join(
      {1, static_cast<double>(step.step), step.loss, step.learning_rate, step.seconds, step.loss, step.loss});
}

void History::add(int64_t step, Figures figures, int64_t best_step) {
  const auto is_spare = [&](const Test& test) { return test.number % test_stride_ != 0 && test.step != best_step; };
  if (!tests_.empty() && is_spare(tests_.back())) tests_.pop_back();
  if (tests_.size() == kMostPoints) {
    std::erase_if(tests_, is_spare);
    if (tests_.size() > kMostPoints * 3 / 4) test_stride_ *= 2;
    std::erase_if(tests_, is_spare);
  }
  tests_.push_back({test_count_++, step, std::move(figures)});
}

Json History::training_json() const {
  const auto column = [&](const auto& value_of) {
    Json values = Json::array();
    for (const Stretch& stretch : stretches_) values.push_back(value_of(stretch));
    return values;
  };
  const auto mean = [&](double Stretch::* sum, double unit = 1) {
    return column([&](const Stretch& stretch) { return rounded(unit * (stretch.*sum) / stretch.steps); });
  };
  return {{"step", column([](const Stretch& stretch) { return std::llround(stretch.step / stretch.steps); })},
          {"loss", mean(&Stretch::loss)},
          {"lowest_loss", column([](const Stretch& stretch) { return rounded(stretch.lowest_loss); })},
          {"highest_loss", column([](const Stretch& stretch) { return rounded(stretch.highest_loss); })},
          {"learning_rate", mean(&Stretch::learning_rate)},
          {"step_ms", mean(&Stretch::seconds, 1000)}};
}

Json History::tests_json() const {
  Json tests = Json::array();
  for (const Test& test : tests_) {
    Json& entry = tests.emplace_back(Json{{"step", test.step}});
    for (const auto& [name, value] : test.figures) entry[name] = rounded(value);
  }
  return tests;
}

}  // namespace weft
