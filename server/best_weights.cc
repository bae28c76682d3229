#include "server/best_weights.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <set>

#include "common/error.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStepKey = "weft_step";

std::optional<int64_t> step_in(const fs::path& path) {
  try {
    int64_t step = 0;
    return absl::SimpleAtoi(read_safetensors_metadata(path)[kStepKey], &step) ? std::optional(step) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Some file systems have no hard links.
void duplicate(const fs::path& from, const fs::path& to) {
  const fs::path partial = to.string() + ".partial";
  fs::remove(partial);
  std::error_code no_link;
  fs::create_hard_link(from, partial, no_link);
  if (no_link) fs::copy_file(from, partial);
  OutputFile::reopen(partial).commit_as(to);
}

}  // namespace

fs::path BestWeights::in_reserve(int64_t step) const { return reserve_ / fmt::format("{}.safetensors", step); }

void BestWeights::go_back_to(const stored::Standing& standing) {
  writer_.reset();
  fs::remove(path_.string() + ".partial");
  if (!standing.has_best()) {
    fs::remove(path_);
  } else if (step_in(path_) != standing.best_step() && fs::exists(in_reserve(standing.best_step()))) {
    fs::rename(in_reserve(standing.best_step()), path_);
  }
  step_ = step_in(path_);
}

StateWriter& BestWeights::begin(const plan::Plan& plan, const stored::Standing& standing) {
  next_step_ = standing.best_step();
  return writer_.emplace(path_, plan, nullptr,
                         Metadata{{kStepKey, std::to_string(next_step_)},
                                  {"weft_metric", standing.metric()},
                                  {"weft_value", fmt::to_string(standing.best())}});
}

void BestWeights::commit(const std::vector<int64_t>& checkpoint_steps) {
  // Weights were best from their own step until the next one's.
  const auto is_needed = [&](int64_t from, int64_t until) {
    return std::ranges::any_of(checkpoint_steps, [&](int64_t step) { return from <= step && step < until; });
  };
  if (step_ && is_needed(*step_, next_step_) && fs::exists(path_) && !fs::exists(in_reserve(*step_))) {
    fs::create_directories(reserve_);
    duplicate(path_, in_reserve(*step_));
  }
  writer_->file().commit();
  writer_.reset();

  std::set<int64_t, std::greater<>> kept;
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(reserve_, no_folder)) {
    if (int64_t step = 0; absl::SimpleAtoi(entry.path().stem().string(), &step)) kept.insert(step);
  }
  step_ = next_step_;
  int64_t until = next_step_;
  for (const int64_t step : kept) {
    if (!is_needed(step, until)) fs::remove(in_reserve(step));
    until = std::min(until, step);
  }
}

void BestWeights::drop_reserve() const { fs::remove_all(reserve_); }

}  // namespace weft
