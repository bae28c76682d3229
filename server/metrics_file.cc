#include "server/metrics_file.h"

#include <fmt/format.h>

#include <charconv>
#include <fstream>

namespace weft {
namespace {

// A JSON parser would take seconds over a million steps, at each recovery.
template <class Number>
bool read_number(std::string_view line, std::string_view key, Number& number) {
  const size_t place = line.find(key);
  return place != std::string_view::npos &&
         std::from_chars(line.data() + place + key.size(), line.data() + line.size(), number).ec == std::errc();
}

}  // namespace

std::string metrics_lines(const std::vector<StepResult>& steps) {
  std::string lines;
  for (const StepResult& step : steps) {
    lines += fmt::format(R"({{"split": "train", "step": {}, "loss": {}, "learning_rate": {}, "step_ms": {:.4f}}})"
                         "\n",
                         step.step, static_cast<float>(step.loss), step.learning_rate, step.seconds * 1000);
  }
  return lines;
}

std::string metrics_line(const TestResult& test) {
  return fmt::format(R"({{"split": "test", "step": {}, {}}})", test.step(), json_members(test)) + "\n";
}

void MetricsLine::add_to(History& history, int64_t best_step) const {
  if (!is_test) {
    StepResult result{step};
    if (!read_number(text, R"("loss": )", result.loss) ||
        !read_number(text, R"("learning_rate": )", result.learning_rate) ||
        !read_number(text, R"("step_ms": )", result.seconds))
      return;
    result.seconds /= 1000;
    return history.add(result);
  }
  const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  History::Figures figures;
  for (const auto& [name, value] : line.items()) {
    if (value.is_number() && name != "step" && name != "samples") figures[name] = value;
  }
  if (!figures.empty()) history.add(step, std::move(figures), best_step);
}

void for_each_line(const std::filesystem::path& path, const std::function<void(const MetricsLine&)>& visit) {
  std::ifstream file(path, std::ios::binary);
  int64_t end = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    end += std::ssize(line) + 1;
    int64_t step = 0;
    if (!line.starts_with('{') || !read_number(line, R"("step": )", step)) return;
    visit({line.starts_with(R"({"split": "test")"), step, line, end});
  }
}

}  // namespace weft
