#include "worker/data/csv/columns.h"

#include <absl/strings/ascii.h>

#include <set>

#include "common/job/field_error.h"

namespace weft::csv {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;

class Chooser {
 public:
  Chooser(const proto::CsvSource& config, const CsvFile& file) : config_(config), file_(file) {
    if (config.has_label()) label_ = find(config, "label", config.label());
  }

  Schema choose(LabelUse use) && {
    for (const char* field : {"columns", "ignore", "categories"}) {
      if (config_.input().empty() ||
          config_.GetReflection()->FieldSize(config_, config_.GetDescriptor()->FindFieldByName(field)) == 0)
        continue;
      throw FieldError(config_, field, R"({} is for the input "data", which named inputs replace)", field);
    }
    if (config_.input().empty()) add_data();
    for (const proto::CsvInput& input : config_.input()) add_named(input);
    if (label_) add_label(use);
    return std::move(schema_);
  }

 private:
  int find(const google::protobuf::Message& message, const char* field, const std::string& name) const {
    return blaming(message, field, [&] { return file_.find(name); });
  }

  std::vector<int> find_all(const google::protobuf::Message& message, const char* field, const Names& names) const {
    std::vector<int> places;
    for (const std::string& name : names) places.push_back(find(message, field, name));
    return places;
  }

  bool label_is_input() const { return config_.has_window() && config_.window().horizon() > 0; }

  std::vector<int> listed(const google::protobuf::Message& message, const Names& names) const {
    const std::vector<int> places = find_all(message, "columns", names);
    if (label_ && !label_is_input() && std::ranges::contains(places, *label_))
      throw FieldError(message, "columns", "{:?} is the label, so as an input it would give the answer away",
                       config_.label());
    return places;
  }

  std::vector<int> all_others() const {
    std::vector<int> places;
    const int series = config_.window().has_series() ? find(config_.window(), "series", config_.window().series()) : -1;
    for (int place = 0; place < std::ssize(file_.columns()); ++place) {
      if (place == series || (place == label_ && !label_is_input())) continue;
      if (!file_.columns()[place].empty()) {
        places.push_back(place);
      } else if (const Impression seen = file_.impression_of(place); place > 0 && seen.missing < seen.cells) {
        // The first is where pandas and R number the rows.
        throw FieldError(config_, "path", "{}: column {} has values but no name; name it", file_.name(), place + 1);
      }
    }
    return places;
  }

  void add_data() {
    std::vector<int> places = config_.columns().empty() ? all_others() : listed(config_, config_.columns());
    for (const int ignored : find_all(config_, "ignore", config_.ignore())) std::erase(places, ignored);
    if (places.empty()) throw FieldError(config_, "", "{} has no column left to be an input", file_.name());
    const std::vector<int> categories = find_all(config_, "categories", config_.categories());
    begin("data", false);
    for (const int place : places) {
      const Impression seen = file_.impression_of(place);
      const bool is_listed = std::ranges::contains(categories, place);
      // One that is nearly always empty is taken for numbers, so that text in it is not passed over.
      const bool is_text = is_listed || (!seen.is_numeric() && seen.missing < seen.cells);
      if (const auto doubt = doubt_about(seen); doubt && is_text && !is_listed) {
        throw FieldError(config_, "path", "{0}: the column {1:?} {2}; add ignore: {1:?}, or else categories: {1:?}",
                         file_.name(), file_.columns()[place], *doubt);
      }
      add(place, is_text, config_.standardize());
    }
  }

  void add_named(const proto::CsvInput& input) {
    require_field(input, "name", "an input", R"("numbers")");
    require_field(input, "columns", "an input", R"(["age", "height"])");
    require_choice(input, "kind", "an input");
    const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
    if (input.name().empty() || !std::ranges::all_of(input.name(), allowed) || !taken_.insert(input.name()).second) {
      throw FieldError(input, "name", R"(the name {:?} is taken, or is not made of letters, digits, "_" and "-")",
                       input.name());
    }
    begin(input.name(), input.has_categorical());
    for (const int place : listed(input, input.columns())) add(place, input.has_categorical(), config_.standardize());
  }

  void add_label(LabelUse use) {
    const Impression seen = file_.impression_of(*label_);
    const bool is_chance = use == LabelUse::kBinary && seen.is_numeric() && seen.from_0_to_1 && !seen.whole;
    const bool is_class = use == LabelUse::kNone ? !seen.is_numeric() : use != LabelUse::kNumbers && !is_chance;
    if (!is_class && seen.numbers == 0 && seen.missing < seen.cells)
      throw FieldError(config_, "label", "the label {:?} is text, but mse_loss needs numbers; use softmax_loss",
                       config_.label());
    begin("label", is_class);
    add(*label_, is_class, config_.standardize() && !is_chance);
  }

  void begin(const std::string& name, bool gives_ids) {
    schema_.inputs.push_back({name, gives_ids, schema_.columns.size(), schema_.columns.size()});
  }

  void add(int place, bool is_text, bool standardized) {
    const std::string& name = file_.columns()[place];
    if (!normal_form(name)) {
      throw FieldError(config_, "path",
                       R"({}: the name {:?} is not UTF-8; set the file's encoding, such as "windows-1252")",
                       file_.name(), name);
    }
    schema_.columns.push_back({.name = name, .is_text = is_text, .standardized = standardized});
    ++schema_.inputs.back().end;
  }

  const proto::CsvSource& config_;
  const CsvFile& file_;
  std::optional<int> label_;
  std::set<std::string> taken_{"label", "mask", "in"};
  Schema schema_;
};

}  // namespace

Dialect dialect_of(const proto::CsvSource& config) {
  return {config.delimiter(), config.decimal(), config.encoding(), config.header()};
}

std::optional<std::string> doubt_about(const Impression& column) {
  constexpr int64_t kEnoughToTell = 20;
  if (column.is_dates()) return "holds dates";
  if (const int64_t filled = column.cells - column.missing;
      filled >= kEnoughToTell && 10 * column.distinct > 8 * filled)
    return "holds text that is nearly all different";
  return std::nullopt;
}

Schema choose_columns(const proto::CsvSource& config, const CsvFile& file, LabelUse use) {
  return Chooser(config, file).choose(use);
}

}  // namespace weft::csv
