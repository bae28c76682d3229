#include "server/report.h"

#include "common/plan_queries.h"
#include "server/job_store.h"

namespace weft {
namespace {

constexpr size_t kMostConfusionCells = 50'000;

std::array<std::pair<const char*, double>, 5> activities_in(const wire::TimeUse& use) {
  return {{{"computing", use.computing()},
           {"updating", use.updating()},
           {"sending", use.sending()},
           {"loading", use.loading()},
           {"waiting", use.waiting()}}};
}

Json nodes_json(const plan::Plan& plan) {
  std::vector<int64_t> owned(plan.nodes_size());
  for (const plan::Chunk& chunk : plan.chunks()) owned[chunk.owner()] += range_of(chunk).size();
  Json nodes = Json::array();
  for (int node = 0; node < plan.nodes_size(); ++node) {
    Json& entry = nodes.emplace_back(
        Json{{"name", name_of(plan.nodes(node))}, {"host", ""}, {"owns", owned[node] * sizeof(float)}});
    for (const auto& [activity, seconds] : activities_in({})) entry["seconds"][activity] = seconds;
  }
  return nodes;
}

Json confusion_json(int64_t step, const wire::Report::Test& counts, std::vector<std::string> names) {
  const int classes = counts.classes();
  // The label, the prediction and the count.
  std::vector<std::array<int64_t, 3>> cells;
  std::vector<int64_t> totals(classes);
  const auto add = [&](int64_t cell, int64_t count) {
    if (count == 0 || cell >= int64_t{classes} * classes) return;
    cells.push_back({cell / classes, cell % classes, count});
    totals[cell / classes] += count;
  };
  for (int cell = 0; cell < counts.confusion_size(); ++cell) add(cell, counts.confusion(cell));
  for (const auto& [cell, count] : counts.confusion_cells()) add(cell, count);
  if (cells.empty()) return nullptr;
  std::ranges::sort(cells, {}, [](const auto& cell) { return std::tuple(-cell[2], cell[0], cell[1]); });
  cells.resize(std::min(cells.size(), kMostConfusionCells));
  while (std::ssize(names) < classes) names.push_back(std::to_string(names.size()));
  names.resize(classes);
  return {{"step", step}, {"names", names}, {"totals", totals}, {"cells", cells}};
}

}  // namespace

void Report::begin(const proto::Job& job, const plan::Plan& plan, const stored::Checkpoint& start, History history) {
  const std::scoped_lock lock(mutex_);
  facts_ = {{"format_version", kFormatVersion},
            {"name", job.name()},
            {"state", "running"},
            {"starts", facts_.is_null() ? 1 : facts_.at("starts").get<int>() + 1},
            {"first_step", start.step()},
            {"steps", plan.steps()},
            {"batch_size", plan.batch_size()},
            {"samples_per_step", samples_per_step(plan)},
            {"train_samples", plan.data().train_samples()},
            {"test_samples", plan.data().test_samples()}};
  nodes_ = nodes_json(plan);
  if (!confusion_.is_null() && confusion_.at("step") > start.step()) confusion_ = nullptr;
  class_names_.assign(plan.data().class_names().begin(), plan.data().class_names().end());
  standing_ = start.standing();
  history_ = std::move(history);
}

void Report::set_cluster(const std::vector<wire::Member>& members, Json chart) {
  const std::scoped_lock lock(mutex_);
  for (size_t node = 0; node < members.size(); ++node) nodes_.at(node)["host"] = members[node].host_name();
  chart_ = std::move(chart);
}

void Report::add(const std::vector<StepResult>& steps) {
  const std::scoped_lock lock(mutex_);
  for (const StepResult& step : steps) history_.add(step);
}

void Report::add(const TestResult& test, const wire::Report::Test& counts, const stored::Standing& standing) {
  const std::scoped_lock lock(mutex_);
  history_.add(test.step(), figures_of(test), standing.best_step());
  confusion_ = confusion_json(test.step(), counts, class_names_);
  standing_ = standing;
}

void Report::add(int node, const wire::TimeUse& use) {
  const std::scoped_lock lock(mutex_);
  Json& totals = nodes_.at(node).at("seconds");
  for (const auto& [activity, seconds] : activities_in(use)) {
    if (seconds > 0 && std::isfinite(seconds)) totals[activity] = totals[activity].get<double>() + seconds;
  }
}

void Report::end(const std::string& state) {
  const std::scoped_lock lock(mutex_);
  if (!facts_.is_null()) facts_["state"] = state;
}

Json Report::summary() const {
  const std::scoped_lock lock(mutex_);
  return summary_unlocked();
}

Json Report::summary_unlocked() const {
  if (facts_.is_null()) return nullptr;
  const StepResult& latest = history_.latest();
  Json json = facts_;
  json.update({{"updated", std::llround(seconds_since_1970())},
               {"step", std::max(latest.step, facts_.at("first_step").get<int64_t>())},
               {"loss", latest.loss},
               {"learning_rate", latest.learning_rate},
               {"step_seconds", latest.seconds},
               {"test", history_.latest_test()},
               {"nodes", nodes_}});
  if (standing_.has_best()) json["best"] = best_json(standing_);
  return json;
}

Json Report::whole() const {
  const std::scoped_lock lock(mutex_);
  Json json = summary_unlocked();
  if (json.is_null()) return json;
  json.update({{"train", history_.training_json()}, {"tests", history_.tests_json()}, {"confusion", confusion_}});
  json.update(chart_);
  return json;
}

}  // namespace weft
