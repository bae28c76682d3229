#include "cli/init_command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <fmt/ranges.h>

#include <ranges>

#include "common/job/job_file.h"
#include "common/text.h"
#include "worker/data/csv/columns.h"
#include "worker/data/images/folder.h"
#include "worker/data/images/resample.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

std::string in_quotes(const std::string& text) { return '"' + absl::Utf8SafeCEscape(text) + '"'; }

std::string quoted_list(std::vector<std::string> names) {
  std::ranges::transform(names, names.begin(), [](const std::string& name) { return in_quotes(name); });
  return fmt::format("[{}]", fmt::join(names, ", "));
}

// A job in the making.
struct Draft {
  // What it learns, in a line.
  std::string purpose;
  std::string data, net, updater;
  // Whatever else comes before the data.
  std::string course;
};

struct Subject {
  const InitOptions& options;
  // The data as the job names it, quoted, and where that starts.
  std::string path;
  fs::path root;

  // Reads the data as training will, so that its mistakes are found now.
  plan::DataShape shape_of(const Draft& draft, const char* loss = "softmax_loss") const {
    const JobFile file = JobFile::from_text(fmt::format("{} net {{ layer {{ {} {{}} }} }}", draft.data, loss), "");
    return read_job_data(file.job(), [&](const std::string& name) { return (root / name).lexically_normal(); }).shape;
  }
};

std::string data_text(const char* kind, const std::vector<std::string>& settings, double held_out) {
  return fmt::format(R"(data {{
  train {{ {} {{
    {}
  }} }}
  # Never trained on, and used to measure. With separate test data, write test {{ {} {{ ... }} }} instead.
  holdout {{ fraction: {} }}
}}
)",
                     kind, fmt::join(settings, "\n    "), kind, held_out);
}

// Passes over the data that make about this many steps, within bounds.
int64_t epochs_for(int64_t steps, const plan::DataShape& shape, int64_t batch, Range bounds) {
  return std::clamp(steps / ceil_div(shape.train_samples(), batch), bounds.begin, bounds.end);
}

std::string course_text(int64_t batch, int64_t epochs) {
  return fmt::format(R"(batch_size: {}
epochs: {}
# Measures on the held-out data, and keeps the best weights. Add patience: 5 to stop once they no longer improve.
evaluate {{ every_epochs: {} metric: "loss" }}
)",
                     batch, epochs, ceil_div(epochs, 50));
}

std::string describe_classes(const plan::DataShape& shape) {
  constexpr int kMostNamed = 5;
  const auto& names = shape.class_names();
  if (names.size() < 2)
    throw InputError("the data has only the class {:?}, so there is nothing to tell apart", names[0]);
  return fmt::format("{} classes: {}{}", names.size(),
                     quoted_list({names.begin(), names.begin() + std::min(names.size(), kMostNamed)}),
                     names.size() > kMostNamed ? " and more" : "");
}

// Codes and counts such as "3+" mix numbers with much text. A little text among numbers is a mistake, to be reported.
bool holds_numbers(const csv::Impression& seen) {
  return seen.is_numeric() && (seen.numbers * 20 >= (seen.cells - seen.missing) * 19 || !seen.whole);
}

class TableDraft {
 public:
  explicit TableDraft(const Subject& subject) : subject_(subject), dialect_(subject.options.dialect), file_(open()) {
    for (int column = 0; column < std::ssize(file_.columns()); ++column) seen_.push_back(file_.impression_of(column));
    label_ = subject.options.label.empty() ? guess_label() : file_.find(subject.options.label);
  }

  Draft write() && {
    constexpr int64_t kMostNumberedClasses = 10;
    const csv::Impression& label = seen_[label_];
    const bool classifies = !holds_numbers(label) || (label.whole && label.distinct <= kMostNumberedClasses);
    const std::string name = in_quotes(file_.columns()[label_]);
    if (const auto doubt = csv::doubt_about(label); doubt && classifies)
      throw InputError("the column {} {}, so it cannot be predicted; name another with --label", name, *doubt);
    settings_ = {"path: " + subject_.path, "label: " + name + "  # the column to predict"};
    for (const auto& [field, value] :
         {std::pair("delimiter", dialect_.delimiter), {"decimal", dialect_.decimal}, {"encoding", dialect_.encoding}}) {
      if (!value.empty()) settings_.push_back(fmt::format("{}: {}", field, in_quotes(value)));
    }
    if (!dialect_.header) settings_.emplace_back("header: false  # the first row is data, so the columns are numbered");
    const std::string inputs = choose_inputs();

    const bool is_small = file_.rows() < 5000;
    const char* loss = classifies ? "softmax_loss" : "mse_loss";
    Draft draft{.data = data_text("csv", settings_, is_small ? 0.15 : 0.1)};
    const plan::DataShape shape = subject_.shape_of(draft, loss);
    draft.purpose = fmt::format("From {}, predicts {}, {}", count_of(file_.rows(), "row"), name,
                                classifies ? "which has " + describe_classes(shape) : "a number");
    const int64_t batch = is_small ? 32 : file_.rows() < 200'000 ? 128 : 512;
    draft.course = course_text(batch, epochs_for(8000, shape, batch, {3, 100}));
    draft.net =
        inputs + fmt::format(R"(  layer {{ name: "hidden1" dense {{ units: 128 }} }}
  layer {{ relu {{}} }}
  {}layer {{ dropout {{ rate: 0.1 }} }}  # helps if the held-out loss climbs while the training loss falls
  layer {{ name: "hidden2" dense {{ units: 128 }} }}
  layer {{ relu {{}} }}
  layer {{ name: "out" dense {{ units: {} }} }}
  layer {{ {} {{}} }}
)",
                             is_small || classifies ? "" : "# ", classifies ? shape.class_names_size() : 1, loss);
    draft.updater = fmt::format("learning_rate: {} schedule {{ cosine {{}} }} adamw {{ weight_decay: 0.05 }}",
                                is_small ? 0.001 : 0.002);
    return draft;
  }

 private:
  csv::CsvFile open() {
    const InitOptions& options = subject_.options;
    csv::CsvFile file(options.data, dialect_,
                      options.label.empty() ? std::vector<std::string>() : std::vector{options.label});
    // In a row of data, the numbers stand over numbers.
    const auto is_named = [&](int column) {
      return !csv::parse_number(file.columns()[column], '.') && !csv::parse_number(file.columns()[column], ',') &&
             file.impression_of(column).is_numeric();
    };
    if (!file.header_looks_like_data() ||
        std::ranges::any_of(std::views::iota(0, static_cast<int>(file.columns().size())), is_named))
      return file;
    dialect_.header = false;
    return {options.data, dialect_, {}};
  }

  // Why the column cannot help, if so.
  std::optional<std::string> objection_to(int column) const {
    const csv::Impression& seen = seen_[column];
    const std::string name = absl::AsciiStrToLower(file_.columns()[column]);
    if (seen.missing == seen.cells) return "is empty";
    constexpr int64_t kManyValues = 100;
    if (!holds_numbers(seen)) {
      const bool seldom_repeats = seen.distinct > kManyValues && 2 * seen.distinct > seen.cells - seen.missing;
      return seldom_repeats && !seen.is_dates() ? "holds text that seldom repeats" : csv::doubt_about(seen);
    }
    const bool is_called_id =
        name == "id" || name.ends_with("_id") || name.ends_with(" id") || file_.columns()[column].ends_with("Id");
    if (seen.whole && seen.distinct == seen.cells && (is_called_id || (column == 0 && seen.rising)))
      return "numbers the rows";
    return std::nullopt;
  }

  int guess_label() const {
    const std::vector<std::string>& names = file_.columns();
    for (const char* usual : {"label", "target", "class", "outcome", "species", "survived"}) {
      const auto found =
          std::ranges::find_if(names, [&](const std::string& name) { return absl::EqualsIgnoreCase(name, usual); });
      if (found != names.end()) return static_cast<int>(found - names.begin());
    }
    auto last = static_cast<int>(names.size()) - 1;
    while (last > 0 && objection_to(last)) --last;
    return last;
  }

  // Returns the layers that prepare them.
  std::string choose_inputs() {
    constexpr int64_t kMostOneHot = 100;
    std::vector<std::string> numeric, categorical, exceptions;
    bool embeds = false;
    for (int column = 0; column < std::ssize(seen_); ++column) {
      const std::string& name = file_.columns()[column];
      if (column == label_ || name.empty()) continue;
      if (const auto objection = objection_to(column)) {
        exceptions.push_back(fmt::format("ignore: {}  # {}", in_quotes(name), *objection));
        continue;
      }
      const bool is_numeric = holds_numbers(seen_[column]);
      (is_numeric ? numeric : categorical).push_back(name);
      if (!is_numeric && seen_[column].is_numeric())
        exceptions.push_back(fmt::format("categories: {}  # mixes numbers and text", in_quotes(name)));
      embeds = embeds || (!is_numeric && seen_[column].distinct > kMostOneHot);
    }
    if (has_gaps(numeric, categorical))
      settings_.emplace_back(
          "missing: FILL  # some cells have no value: a number gets the mean, and a row without a label is left out");
    if (!embeds) {
      settings_.emplace_back("# Every other column is an input: numbers are standardised, and text is one-hot.");
      settings_.append_range(exceptions);
      return "";
    }
    settings_.emplace_back("# Columns that are in no input are not used.");
    settings_.push_back(
        fmt::format(R"(input {{ name: "categories" columns: {} categorical {{}} }})", quoted_list(categorical)));
    std::string layers =
        R"(  layer { name: "embed" embedding { units: 16 } weight { init { gaussian { std: 0.05 } } } input: "categories" }
  layer { name: "embedded" flatten {} }
)";
    if (numeric.empty()) return layers;
    settings_.push_back(fmt::format(R"(input {{ name: "numbers" columns: {} numeric {{}} }})", quoted_list(numeric)));
    return layers + "  layer { concat {} input: [\"embedded\", \"numbers\"] }\n";
  }

  // In the whole file, since one gap is enough to stop the training.
  bool has_gaps(const std::vector<std::string>& numeric, const std::vector<std::string>& text) const {
    using Test = bool (*)(std::string_view);
    std::vector<std::pair<int, Test>> tests{
        {label_, holds_numbers(seen_[label_]) ? csv::is_missing_number : csv::is_missing}};
    for (const std::string& name : numeric) tests.emplace_back(file_.find(name), csv::is_missing_number);
    for (const std::string& name : text)
      tests.emplace_back(file_.find(name), [](std::string_view cell) { return cell.empty(); });
    csv::Cells cells;
    for (std::string_view rest = file_.from(0); !rest.empty();) {
      file_.take(rest, cells);
      if (std::ranges::any_of(tests, [&](const auto& test) { return test.second(cells[test.first]); })) return true;
    }
    return false;
  }

  const Subject& subject_;
  csv::Dialect dialect_;
  const csv::CsvFile file_;
  std::vector<csv::Impression> seen_;
  int label_ = 0;
  std::vector<std::string> settings_;
};

Draft draft_for_images(const Subject& subject) {
  constexpr int64_t kSide = 64;
  constexpr size_t kImagesSeen = 200;
  const images::Listing listing =
      images::list_images(subject.options.data, [](const std::string& name) { return name; });
  std::vector<int64_t> sides;
  const size_t count = std::min(kImagesSeen, listing.images.size());
  for (size_t i = 0; i < count; ++i) {
    const auto image = images::ImageFile::open(listing.path_of(listing.images[i * listing.images.size() / count]));
    sides.push_back(std::min(image->height(), image->width()));
  }
  std::ranges::sort(sides);
  const int64_t side = std::min(sides[count / 2], kSide);
  const bool are_photos = sides[count / 2] > kSide;
  std::vector<std::string> settings{
      "path: " + subject.path + "  # each folder in it is a class",
      fmt::format("resize: {}  # the shorter side, and then the middle square is kept", side)};
  const char* off = are_photos ? "" : "# ";
  settings.push_back(
      fmt::format("{}random_resized_crop: {} least_crop_area: 0.5  # training sees a new part each time", off, side));
  settings.push_back(fmt::format("{}flip: true  # for images whose mirror image has the same class", off));
  settings.emplace_back("mean: 0.45 std: 0.25");

  Draft draft{.data = data_text("images", settings, listing.images.size() < 5000 ? 0.15 : 0.1)};
  const plan::DataShape shape = subject.shape_of(draft);
  draft.purpose = fmt::format("Sorts {} into {}", count_of(shape.train_samples() + shape.test_samples(), "image"),
                              describe_classes(shape));
  const int64_t batch = shape.train_samples() < 5000 ? 32 : 128;
  draft.course = course_text(batch, epochs_for(2000, shape, batch, {3, 40}));
  draft.net = "  # Each stage halves the sides.\n";
  int stage = 0;
  for (int64_t left = side; left >= 8; left /= 2, ++stage) {
    draft.net += fmt::format(R"(  layer {{ name: "conv{}" conv {{ channels: {} kernel: 3 pad: 1 use_bias: false }} }}
  layer {{ name: "norm{}" batch_norm {{}} }}
  layer {{ relu {{}} }}
  layer {{ max_pool {{ kernel: 2 }} }}
)",
                             stage + 1, std::min(32 << stage, 128), stage + 1);
  }
  draft.net += fmt::format(R"(  layer {{ flatten {{}} }}
  layer {{ name: "hidden" dense {{ units: 128 }} }}
  layer {{ relu {{}} }}
  layer {{ dropout {{ rate: 0.2 }} }}
  layer {{ name: "out" dense {{ units: {} }} }}
  layer {{ softmax_loss {{}} }}
)",
                           shape.class_names_size());
  draft.updater = "learning_rate: 0.002 schedule { warmup_steps: 30 cosine {} } adamw { weight_decay: 0.05 }";
  return draft;
}

Draft draft_for_text(const Subject& subject) {
  constexpr int64_t kBatch = 32;
  constexpr int64_t kMostSteps = 2000;
  constexpr int64_t kMostEpochs = 30;
  const Bytes file = map_file(subject.options.data);
  if (file.text().substr(0, 4096).contains('\0') && !file.text().starts_with("\xFF\xFE")) {
    throw InputError("{} is not text; give a CSV file, a text file, or a folder with a folder of images for each class",
                     subject.options.data.string());
  }
  const int64_t length = std::clamp<int64_t>(std::ssize(file.view) / 100, 2, 64);
  Draft draft{.data = data_text(
                  "text", {"path: " + subject.path, fmt::format("length: {}  # the bytes in a window", length)}, 0.05)};
  const plan::DataShape shape = subject.shape_of(draft);
  draft.purpose = fmt::format("Predicts the next byte of {} of text", format_bytes(file.view.size()));
  const int64_t steps = std::min(kMostSteps, kMostEpochs * ceil_div(shape.train_samples(), kBatch));
  draft.course = fmt::format(R"(batch_size: {}
steps: {}  # a large text repays many more
# Measures on the end of the text, and keeps the best weights.
evaluate {{ every_steps: {} metric: "loss" }}
)",
                             kBatch, steps, ceil_div(steps, 10));
  draft.net = R"(  layer { name: "embed" embedding { units: 64 } }
  # Its state runs on from window to window.
  layer { name: "lstm" lstm { units: 256 layers: 2 carry_state: true } }
  layer { name: "out" dense { units: 256 } }  # a score for each byte
  layer { softmax_loss {} }
)";
  draft.updater = "learning_rate: 0.005 clip_norm: 1 schedule { cosine {} } adam {}";
  return draft;
}

}  // namespace

std::string init_job(const InitOptions& options) {
  std::error_code error;
  if (fs::exists(options.out, error)) throw InputError("{} exists; choose another --out", options.out.string());
  // A job that goes to standard output may end up anywhere.
  const fs::path root = fs::weakly_canonical(fs::absolute(options.out.empty() ? "." : options.out).parent_path());
  const fs::path whole = fs::weakly_canonical(fs::absolute(options.data));
  const fs::path near = whole.lexically_relative(root);
  const Subject subject{options, in_quotes(options.out.empty() || *near.begin() == ".." ? whole : near), root};

  const std::string ending = absl::AsciiStrToLower(options.data.extension().string());
  const bool is_table =
      std::ranges::contains(std::array{".csv", ".tsv", ".tab", ".psv", ".data", ".xls", ".xlsx"}, ending) ||
      !options.label.empty() || !options.dialect.delimiter.empty();
  const Draft draft = fs::is_directory(options.data, error) ? draft_for_images(subject)
                      : is_table                            ? TableDraft(subject).write()
                                                            : draft_for_text(subject);
  std::string text =
      fmt::format("# {}.\n# Train it with: weft train THIS_FILE --out run\n{}\n{}\nnet {{\n{}}}\n\nupdater {{ {} }}\n",
                  draft.purpose, draft.course, draft.data, draft.net, draft.updater);
  std::fputs(
      fmt::format("{}{}\n", draft.purpose, is_table && options.label.empty() ? "; --label chooses another column" : "")
          .c_str(),
      stderr);
  if (options.out.empty()) return text;
  try {
    OutputFile(options.out).append(text);
  } catch (const RunError& failure) {
    throw InputError("{}", failure.what());
  }
  return fmt::format("Saved {0}; now run: weft train {0} --out run\n", options.out.string());
}

}  // namespace weft
