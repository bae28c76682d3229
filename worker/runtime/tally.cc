#include "worker/runtime/tally.h"

#include <bit>

namespace weft {
namespace {

constexpr int64_t kMostClassesInMatrix = 100;
constexpr int64_t kMostClassesInCells = 1024;
constexpr int kUsualTopK = 5;

// Rises with the score. Scores within one part in 2048 of each other may share a key, which bounds a report's size.
uint32_t range_of_score(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return (score < 0 ? ~bits : bits | 0x80000000U) >> 12U;
}

}  // namespace

Tally::Tally(const LossSpec& loss, const proto::Evaluation& settings, wire::Report::Test& result)
    : loss_(loss), result_(result) {
  if (loss.kind == LossSpec::Kind::kNumbers) {
    result.set_kind(wire::Report::Test::NUMBERS);
    return;
  }
  result.set_kind(loss.kind == LossSpec::Kind::kBinary ? wire::Report::Test::BINARY : wire::Report::Test::CLASSES);
  result.set_classes(static_cast<int>(loss.classes));
  result.set_sequences(loss.targets > 1);
  auto& hits = *result.mutable_hits();
  hits[1] = 0;
  for (const int k : settings.top_k()) hits[k] = 0;
  if (settings.top_k().empty() && loss.classes > kUsualTopK) hits[kUsualTopK] = 0;
  if (loss.classes <= kMostClassesInMatrix)
    result.mutable_confusion()->resize(static_cast<int>(loss.classes * loss.classes), 0);
}

void Tally::add(std::span<const op::Verdict> verdicts) {
  result_.set_samples(result_.samples() + std::ssize(verdicts) / loss_.targets);
  for (const op::Verdict& verdict : verdicts) {
    if (verdict.label < 0) continue;
    result_.set_targets(result_.targets() + 1);
    result_.set_error_sum(result_.error_sum() + verdict.error);
    for (auto& [k, hits] : *result_.mutable_hits()) hits += verdict.rank < static_cast<float>(k) ? 1 : 0;
    // Scores that are NaN predict nothing; the loss reports them.
    if (const auto prediction = static_cast<int64_t>(verdict.prediction);
        loss_.classes <= kMostClassesInCells && prediction >= 0 && prediction < loss_.classes) {
      const auto cell = static_cast<int>(static_cast<int64_t>(verdict.label) * loss_.classes + prediction);
      ++(result_.confusion().empty() ? (*result_.mutable_confusion_cells())[cell]
                                     : result_.mutable_confusion()->at(cell));
    }
    if (loss_.classes == 2)
      ++(*(verdict.label == 1 ? result_.mutable_positives()
                              : result_.mutable_negatives()))[range_of_score(verdict.margin)];
  }
}

}  // namespace weft
