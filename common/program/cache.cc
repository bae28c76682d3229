#include "common/program/cache.h"

#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace weft {
namespace {

// A temporary, and where it is used.
struct Temporary {
  Tensor whole;
  int micro_batch;
  // Of every instruction that mentions it.
  Range stages;
  size_t last_in_forward;
  std::optional<size_t> first_in_backward;
  // It travels, is used outside its micro-batch, or comes from an operation that cannot be repeated.
  bool pinned = false;

  int64_t bytes() const { return static_cast<int64_t>(whole.bytes()); }
};

struct Survey {
  explicit Survey(Script& script) {
    Mark mark;
    for (size_t at = 0; at < script.size(); ++at) {
      if (const auto* next = std::get_if<Mark>(&script[at])) mark = *next;
      marks.push_back(mark);
      stage_count = std::max(stage_count, mark.stage + 1);
      const Operands operands = operands_of(script[at]);
      const bool travels = std::holds_alternative<Transfer>(script[at]);
      const bool repeatable =
          std::ranges::all_of(operands.writes, [](const Tensor* t) { return t->storage()->temporary; });
      for (const Tensor* tensor : operands.reads) note(*tensor, at, travels);
      for (const Tensor* tensor : operands.writes) note(*tensor, at, travels || !repeatable || mark.backward);
    }
  }

  void note(const Tensor& tensor, size_t at, bool pins) {
    const Mark& mark = marks[at];
    if (!tensor.storage()->temporary) return;
    const auto [entry, is_new] = index_of.try_emplace(tensor.storage().get(), temporaries.size());
    if (is_new) temporaries.push_back({tensor.whole_storage(), mark.micro_batch, {mark.stage, mark.stage + 1}, at});
    Temporary& temporary = temporaries[entry->second];
    temporary.pinned |= pins || mark.stage == Mark::kNoStage || mark.micro_batch != temporary.micro_batch;
    temporary.stages = {std::min<int64_t>(temporary.stages.begin, mark.stage),
                        std::max<int64_t>(temporary.stages.end, mark.stage + 1)};
    if (!mark.backward) temporary.last_in_forward = at;
    if (mark.backward && !temporary.first_in_backward) temporary.first_in_backward = at;
  }

  // By position.
  std::vector<Mark> marks;
  std::vector<Temporary> temporaries;
  std::unordered_map<const Storage*, size_t> index_of;
  int stage_count = 0;
};

// By position: what goes before the instruction there.
using Insertions = std::map<size_t, Script>;
// Each temporary's stand-in.
using Copies = std::unordered_map<const Storage*, Tensor>;

void insert(Script& script, Insertions& insertions) {
  Script result;
  for (size_t at = 0; at < script.size(); ++at) {
    if (const auto extra = insertions.extract(at)) std::ranges::move(extra.mapped(), std::back_inserter(result));
    result.push_back(std::move(script[at]));
  }
  script = std::move(result);
}

void redirect(const std::vector<Tensor*>& tensors, const Copies& copies) {
  for (Tensor* tensor : tensors) {
    if (const auto copy = copies.find(tensor->storage().get()); copy != copies.end())
      *tensor = tensor->moved_to(copy->second);
  }
}

void redirect_backward(Script& script, const Survey& survey, const Copies& copies) {
  for (size_t at = 0; at < script.size(); ++at) {
    if (survey.marks[at].backward) redirect(operands_of(script[at]).reads, copies);
  }
}

// Returns each stage's segment.
std::vector<Range> choose_segments(const Survey& survey) {
  const int stages = survey.stage_count;
  // The bytes that backward needs from the stages before each, and those that a cut before it would keep.
  std::vector<int64_t> needed(stages + 1);
  std::vector<int64_t> crossing(stages + 1);
  for (const Temporary& temporary : survey.temporaries) {
    if (temporary.pinned || temporary.micro_batch != 0) continue;
    if (temporary.first_in_backward) needed[temporary.stages.begin + 1] += temporary.bytes();
    crossing[temporary.stages.begin + 1] += temporary.bytes();
    crossing[temporary.stages.end] -= temporary.bytes();
  }
  std::partial_sum(needed.begin(), needed.end(), needed.begin());
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

  std::vector<Range> best(stages, Range{0, stages});
  int64_t best_peak = needed.back();
  for (int parts = 2; parts <= 4 * std::sqrt(stages); parts += 1 + parts / 8) {
    // The least kept by cuts up to each stage, with no segment over its share.
    const int64_t budget = needed.back() / parts * 9 / 8;
    std::vector<int64_t> kept(stages + 1);
    std::vector<int> begin(stages + 1);
    for (int end = 1; end <= stages; ++end) {
      begin[end] = end - 1;
      for (int cut = end - 2; cut >= 0 && needed[end] - needed[cut] <= budget; --cut) {
        if (kept[cut] < kept[begin[end]]) begin[end] = cut;
      }
      kept[end] = kept[begin[end]] + crossing[end];
    }
    std::vector<Range> segments(stages);
    int64_t peak = 0;
    for (int end = stages; end > 0; end = begin[end]) {
      std::fill(segments.begin() + begin[end], segments.begin() + end, Range{begin[end], end});
      peak = std::max(peak, kept[begin[end]] + needed[end] - needed[begin[end]]);
    }
    if (peak < best_peak) std::tie(best_peak, best) = std::pair(peak, std::move(segments));
  }
  return best;
}

}  // namespace

void stash_activations(Script& script) {
  const Survey survey(script);
  Insertions insertions;
  Copies copies;
  for (const Temporary& temporary : survey.temporaries) {
    if (temporary.pinned || !temporary.first_in_backward) continue;
    const auto ticket = static_cast<int>(copies.size());
    const Tensor& copy = copies[temporary.whole.storage().get()] =
        Tensor::like(temporary.whole, temporary.whole.type());
    Script& after_forward = insertions[temporary.last_in_forward + 1];
    after_forward.emplace(after_forward.begin(), Stash{temporary.whole, ticket, false});
    insertions[*temporary.first_in_backward].emplace_back(Stash{copy, ticket, true});
  }
  redirect_backward(script, survey, copies);
  insert(script, insertions);
}

void recompute_activations(Script& script) {
  const Survey survey(script);
  const std::vector<Range> segments = choose_segments(survey);
  const auto is_dropped = [&](const Temporary& temporary, const Operands& producer) {
    if (temporary.pinned) return false;
    const Range segment = segments[temporary.stages.begin];
    // A few numbers that sum up a large tensor are cheaper to keep.
    const bool summary = std::ranges::any_of(producer.reads, [&](const Tensor* read) {
      return read->storage()->temporary && static_cast<int64_t>(read->bytes()) > 100 * temporary.bytes();
    });
    return segment.end < survey.stage_count && temporary.stages.end <= segment.end && !summary;
  };

  // Backwards through forward, so that what a repeated operation reads is wanted in turn.
  Copies copies;
  std::unordered_set<const Storage*> read_by_repeats;
  std::map<std::pair<int, int64_t>, Script> repeats;
  for (size_t at = script.size(); at-- > 0;) {
    const Mark& mark = survey.marks[at];
    if (mark.backward || mark.stage == Mark::kNoStage) continue;
    Instruction repeat = script[at];
    const Operands operands = operands_of(repeat);
    const auto is_wanted = [&](const Tensor* tensor) {
      const auto index = survey.index_of.find(tensor->storage().get());
      if (index == survey.index_of.end() || !is_dropped(survey.temporaries[index->second], operands)) return false;
      return survey.temporaries[index->second].first_in_backward || read_by_repeats.contains(index->first);
    };
    if (std::ranges::none_of(operands.writes, is_wanted)) continue;
    for (Tensor* tensor : operands.writes) {
      const Tensor fresh = Tensor::like(tensor->whole_storage(), tensor->type());
      *tensor = tensor->moved_to(is_wanted(tensor) ? copies.try_emplace(tensor->storage().get(), fresh).first->second
                                                   : fresh);
    }
    for (const Tensor* tensor : operands.reads) read_by_repeats.insert(tensor->storage().get());
    repeats[{mark.micro_batch, segments[mark.stage].begin}].push_back(std::move(repeat));
  }

  Insertions insertions;
  for (size_t at = 0; at < script.size(); ++at) {
    const Mark& mark = survey.marks[at];
    if (!mark.backward) continue;
    auto segment = repeats.extract({mark.micro_batch, segments[mark.stage].begin});
    if (segment.empty()) continue;
    for (Instruction& repeat : segment.mapped() | std::views::reverse) {
      redirect(operands_of(repeat).reads, copies);
      insertions[at].push_back(std::move(repeat));
    }
  }
  redirect_backward(script, survey, copies);
  insert(script, insertions);
}

}  // namespace weft
