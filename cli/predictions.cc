#include "cli/predictions.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "common/text.h"
#include "worker/data/csv/cells.h"

namespace weft {
namespace {

// With more, a row has only the probability of its own class.
constexpr int64_t kMostClassColumns = 100;

// A spreadsheet would run text that begins so as a formula, and takes an apostrophe to mean plain text.
std::string as_cell(std::string text) {
  if (double number = 0; text.find_first_of("=+-@\t\r") == 0 && !csv::parse_plain_number(text, '.', number))
    text.insert(0, "'");
  // Where the semicolon or the tab is the separator, they too would begin a cell.
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{R"(")", R"("")"}}) + '"';
}

std::string npy_header(const Shape& shape) {
  constexpr std::string_view kMark{"\x93NUMPY\1\0", 8};
  constexpr int64_t kAlignment = 64;
  std::string text =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  const int64_t before = std::ssize(kMark) + 2;
  text.resize(round_up(before + std::ssize(text) + 1, kAlignment) - before - 1, ' ');
  text += '\n';
  return fmt::format("{}{}{}{}", kMark, static_cast<char>(text.size() % 256), static_cast<char>(text.size() / 256),
                     text);
}

}  // namespace

Predictions::Predictions(const SavedRun& run, int layer, bool as_labels, const Dataset& data,
                         std::filesystem::path path)
    : data_(data),
      path_(std::move(path)),
      is_npy_(absl::EndsWithIgnoreCase(path_.string(), ".npy")),
      shape_(run.graph.output_of(layer).shape.begin() + 1, run.graph.output_of(layer).shape.end()),
      title_(as_labels ? "prediction" : run.graph.layers[layer].name) {
  if (as_labels) learn_labels(run);
  text_ = is_npy_ ? npy_header(with_batch(data.samples(), shape_)) : csv_header();
  if (!path_.empty()) file_ = std::fopen(path_.c_str(), "wbe");
  if (file_ == nullptr) throw InputError("cannot write {}: {}", path_.string(), describe_errno(errno));
}

Predictions::~Predictions() {
  if (path_.empty()) return;
  std::fclose(file_);
  std::error_code ignored;
  if (!finished_ && std::filesystem::is_regular_file(std::filesystem::symlink_status(path_, ignored)))
    std::filesystem::remove(path_, ignored);
}

void Predictions::learn_labels(const SavedRun& run) {
  const LossSpec& loss = *run.graph.layers[run.graph.main_loss()].definition.loss;
  const bool is_label = run.data.fields(loss.field).name() == "label";
  kind_ = loss.kind;
  if (loss.kind == LossSpec::Kind::kNumbers) {
    scale_ = label_scale(run);
    return;
  }
  if (loss.kind == LossSpec::Kind::kBinary && loss.targets > 1) {
    title_ = "probability";
    return;
  }
  const bool is_named = is_label && run.data.class_names_size() > 1;
  for (int id = 0; id < (is_named ? run.data.class_names_size() : loss.classes); ++id)
    classes_.push_back(is_named ? run.data.class_names(id) : std::to_string(id));
  if (loss.kind != LossSpec::Kind::kClasses) return;
  scores_ = std::exchange(shape_.back(), std::ssize(classes_));
}

std::string Predictions::csv_header() const {
  std::vector<std::string> names = data_.key_names;
  const int64_t count = element_count(shape_) / (kind_ == LossSpec::Kind::kClasses ? shape_.back() : 1);
  for (int64_t i = 1; i <= count; ++i) names.push_back(count == 1 ? title_ : fmt::format("{}_{}", title_, i));
  if (count == 1 && !classes_.empty()) names.emplace_back("probability");
  for (const std::string& name : classes_) {
    if (count == 1 && std::ssize(classes_) <= kMostClassColumns) names.push_back("probability_" + name);
  }
  std::ranges::transform(names, names.begin(), as_cell);
  return fmt::format("{}\n", fmt::join(names, ","));
}

void Predictions::interpret(std::span<const float> outputs) {
  values_.clear();
  if (kind_ != LossSpec::Kind::kClasses) {
    for (const double output : outputs)
      values_.push_back(kind_ == LossSpec::Kind::kBinary ? 1 / (1 + std::exp(-output))
                                                         : output * scale_.unit + scale_.mean);
    return;
  }
  // Logits and logarithms of probabilities have the same softmax.
  for (size_t first = 0; first < outputs.size(); first += scores_) {
    const std::span scores = outputs.subspan(first, classes_.size());
    const float highest = std::ranges::max(scores);
    double sum = 0;
    for (const float score : scores) sum += values_.emplace_back(std::exp(score - highest));
    for (double& value : std::span(values_).last(scores.size())) value /= sum;
  }
}

void Predictions::append_row(int64_t sample) {
  const auto append = [&](double value) {
    // A float's shortest form would lose digits to a large mean.
    std::array<char, 32> digits{};
    char* end = scale_.mean == 0
                    ? std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr
                    : std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 10).ptr;
    text_.append(digits.data(), end) += ',';
  };
  if (!data_.key_names.empty()) {
    for (const std::string& key : data_.keys_of(sample)) text_ += as_cell(key) + ',';
  }
  if (classes_.empty()) {
    std::ranges::for_each(values_, append);
  } else {
    if (kind_ == LossSpec::Kind::kBinary) values_.insert(values_.begin(), 1 - values_[0]);
    for (auto first = values_.begin(); first != values_.end(); first += std::ssize(classes_))
      text_ += as_cell(classes_[std::max_element(first, first + std::ssize(classes_)) - first]) + ',';
    if (values_.size() == classes_.size()) append(std::ranges::max(values_));
    if (values_.size() == classes_.size() && std::ssize(classes_) <= kMostClassColumns)
      std::ranges::for_each(values_, append);
  }
  text_.back() = '\n';
}

void Predictions::add(int64_t first, std::span<const float> outputs) {
  const size_t size =
      kind_ == LossSpec::Kind::kClasses ? element_count(shape_) / shape_.back() * scores_ : element_count(shape_);
  for (; !outputs.empty(); outputs = outputs.subspan(size), ++first) {
    if (!all_finite(outputs.first(size)))
      throw RunError("the output for sample {} is NaN or infinite; its inputs may be far outside the training data's",
                     first);
    interpret(outputs.first(size));
    if (!is_npy_) {
      append_row(data_.members[first]);
      continue;
    }
    for (const double value : values_) {
      const auto narrow = static_cast<float>(value);
      text_.append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
    }
  }
  write();
}

void Predictions::write() {
  if (std::fwrite(text_.data(), 1, text_.size(), file_) != text_.size() || std::fflush(file_) != 0) {
    throw RunError("cannot write {}: {}", path_.empty() ? "to standard output" : path_.string(), describe_errno(errno));
  }
  text_.clear();
}

void Predictions::finish() {
  finished_ = true;
  if (!path_.empty())
    std::fputs(fmt::format("Saved {} in {}\n", count_of(data_.samples(), "prediction"), path_.string()).c_str(),
               stderr);
}

}  // namespace weft
