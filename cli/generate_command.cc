#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "cli/run_commands.h"
#include "worker/runtime/continuation.h"

namespace weft {
namespace {

// How many ids the net both reads and scores.
int64_t vocabulary_of(const Graph& graph) {
  int64_t size = graph.output_of(final_layer(graph)).shape.back();
  for (const GraphLayer& layer : graph.layers) {
    const LayerDefinition& own = layer.definition;
    if (own.reads_ids)
      size = std::min(size, own.parameters.empty() ? own.output.shape.back() : own.parameters[0].shape[0]);
  }
  return size;
}

std::vector<int32_t> tokens_in(const std::string& prompt, bool has_ids, int64_t vocabulary) {
  std::vector<int32_t> tokens;
  if (!has_ids) {
    for (const unsigned char byte : prompt.empty() ? "\n" : prompt) tokens.push_back(byte);
  } else {
    for (const std::string_view word : absl::StrSplit(prompt, absl::ByAnyChar(" ,\n"), absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(word, &tokens.emplace_back())) tokens.back() = -1;
    }
  }
  if (tokens.empty() || std::ranges::min(tokens) < 0 || std::ranges::max(tokens) >= vocabulary) {
    throw InputError("--prompt must be {} from 0 to {}, which are what this run was trained on",
                     has_ids ? "token ids, with spaces between them," : "made of the bytes", vocabulary - 1);
  }
  return tokens;
}

// `lot` is uniform in [0, 1).
int32_t draw_token(std::span<const float> scores, const GenerateOptions& options, double lot) {
  std::vector<int32_t> ids(scores.size());
  std::ranges::iota(ids, 0);
  const int64_t top = options.temperature == 0 ? 1 : options.top_k;
  if (top > 0 && top < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + top, {}, [&](int32_t id) { return std::pair(-scores[id], id); });
    ids.resize(top);
  }
  if (ids.size() == 1) return ids[0];
  const float highest = std::ranges::max(scores);
  std::vector<double> sums;
  double sum = 0;
  for (const int32_t id : ids) sums.push_back(sum += std::exp((scores[id] - highest) / options.temperature));
  return ids[std::upper_bound(sums.begin(), sums.end() - 1, lot * sum) - sums.begin()];
}

}  // namespace

void generate(const SavedRun& run, const GenerateOptions& options, std::unique_ptr<Device> device,
              const std::function<void(const std::string&)>& print) {
  const proto::Job& job = run.file.job();
  if (!job.data().train().has_text() ||
      run.graph.layers[run.graph.main_loss()].definition.loss->kind != LossSpec::Kind::kClasses)
    throw InputError("only a run that predicts the next token of a text source can generate; see `weft predict`");
  const bool has_ids = absl::EndsWithIgnoreCase(job.data().train().text().path(), ".npy");
  const int64_t vocabulary = std::min<int64_t>(vocabulary_of(run.graph), has_ids ? INT32_MAX : 256);
  const std::vector<int32_t> prompt = tokens_in(options.prompt, has_ids, vocabulary);

  run.announce();
  Continuation text({job, run.graph, run.data, run.weights}, final_layer(run.graph),
                    std::ssize(prompt) + options.tokens - 1, std::move(device));
  print(has_ids ? fmt::to_string(fmt::join(prompt, " ")) : options.prompt);
  const RandomStream luck(options.seed, "generation");
  int32_t token = 0;
  for (int64_t drawn = 0; drawn < options.tokens; ++drawn) {
    const std::span scores = text.add(drawn == 0 ? std::span(prompt) : std::span<const int32_t>(&token, 1));
    const double lot = std::ldexp(static_cast<double>(luck.below(drawn, uint64_t{1} << 30U)), -30);
    token = draw_token(scores.first(vocabulary), options, lot);
    print(has_ids ? fmt::format(" {}", token) : std::string(1, static_cast<char>(token)));
  }
  print("\n");
}

}  // namespace weft
