#include "server/prometheus.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

namespace weft {
namespace {

using wire::JobRecord;

// One byte that is not UTF-8 would spoil the whole scrape.
std::string label(const char* name, const std::string& value) {
  return fmt::format(R"({}="{}")", name,
                     absl::StrReplaceAll(valid_text(value), {{"\\", R"(\\)"}, {"\"", R"(\")"}, {"\n", R"(\n)"}}));
}

class Exposition {
 public:
  void begin(std::string_view name, const char* help) {
    name_ = fmt::format("weft_{}", name);
    text_ +=
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, name.ends_with("_total") ? "counter" : "gauge");
  }
  void add(const std::string& labels, double value) { text_ += fmt::format("{}{{{}}} {}\n", name_, labels, value); }

  const std::string& text() const { return text_; }

 private:
  std::string name_, text_;
};

void describe_cluster(Exposition& out, const wire::Reply& status) {
  out.begin("nodes", "The nodes that have joined.");
  for (const auto& [role, name] : {std::pair(plan::Node::WORKER, "worker"), {plan::Node::SERVER, "server"}}) {
    const auto count =
        std::ranges::count(status.members(), role, [](const auto& member) { return member.node().role(); });
    out.add(label("role", name), static_cast<double>(count));
  }
  out.begin("jobs", "The latest 1000 jobs.");
  for (const auto state :
       {JobRecord::QUEUED, JobRecord::RUNNING, JobRecord::DONE, JobRecord::FAILED, JobRecord::CANCELLED})
    out.add(label("state", name_of(state)),
            static_cast<double>(std::ranges::count(status.jobs(), state, &JobRecord::state)));
}

void describe_run(Exposition& out, uint64_t id, const Json& run) {
  // Prometheus gives the label "job" a meaning of its own.
  const std::string job = label("job_id", std::to_string(id)) + "," + label("name", run.at("name"));
  const auto add = [&](const char* name, const char* help, double value) {
    out.begin(name, help);
    out.add(job, value);
  };
  add("job_step", "The running job's latest step.", run.at("step"));
  add("job_steps", "The step at which it ends.", run.at("steps"));
  add("job_recoveries_total", "How often it has been planned again.", run.at("starts").get<double>() - 1);
  if (const double seconds = run.at("step_seconds"); seconds > 0) {
    add("job_loss", "Its training loss over the latest steps.", run.at("loss"));
    add("job_learning_rate", "Its latest learning rate.", run.at("learning_rate"));
    add("job_step_seconds", "The time of a step over the latest steps.", seconds);
    add("job_samples_per_second", "Its speed over the latest steps.",
        run.at("samples_per_step").get<double>() / seconds);
  }
  out.begin("job_test", "Its latest figures on the test data.");
  for (const auto& [metric, value] : run.at("test").items()) out.add(job + "," + label("metric", metric), value);
  out.begin("node_seconds_total", "Where each node's time has gone under the present plan.");
  for (const Json& node : run.at("nodes")) {
    for (const auto& [activity, seconds] : node.at("seconds").items()) {
      out.add(fmt::format("{},{},{},{}", job, label("node", node.at("name")), label("host", node.at("host")),
                          label("activity", activity)),
              seconds);
    }
  }
}

}  // namespace

std::string prometheus_text(const wire::Reply& status, uint64_t job, const Json& run) {
  Exposition out;
  describe_cluster(out, status);
  if (!run.is_null()) describe_run(out, job, run);
  return out.text();
}

}  // namespace weft
