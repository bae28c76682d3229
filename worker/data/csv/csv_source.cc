// The csv source: which rows make which samples.
#include <google/protobuf/util/message_differencer.h>

#include <cmath>
#include <numeric>

#include "common/job/field_error.h"
#include "common/text.h"
#include "worker/data/csv/columns.h"
#include "worker/data/csv/table.h"

namespace weft {
namespace {

using namespace csv;

// The rows, series by series. A sample is numbered by the position of its first row here.
struct Timeline {
  // Empty if that is the file's order.
  std::vector<int64_t> rows;
  std::vector<Range> series;

  int64_t row_at(int64_t position) const { return rows.empty() ? position : rows[position]; }
};

struct Sheet {
  Table table;
  Timeline timeline;
};

class TableReader final : public FieldReader {
 public:
  // `steps` are the field's rows, from a sample's first.
  TableReader(std::shared_ptr<const Sheet> sheet, const Input& input, Range steps)
      : sheet_(std::move(sheet)), input_(input), steps_(steps) {}

  void read(int64_t sample, const Manner& manner, std::span<float> out) const override {
    for_each_row(sample, out, [&](int64_t row, auto part) { sheet_->table.encode(input_, row, manner.scale, part); });
  }
  void read_ids(int64_t sample, std::span<int32_t> out) const override {
    for_each_row(sample, out, [&](int64_t row, auto part) { sheet_->table.encode(input_, row, part); });
  }
  void prefetch(int64_t sample) const override {
    for (int64_t step = steps_.begin; is_slow() && step < steps_.end; ++step)
      sheet_->table.file().prefetch(sheet_->timeline.row_at(sample + step));
  }
  bool is_slow() const override { return sheet_->table.streams(); }

 private:
  void for_each_row(int64_t sample, auto out, const auto& encode) const {
    const size_t width = out.size() / steps_.size();
    for (int64_t step = 0; step < steps_.size(); ++step)
      encode(sheet_->timeline.row_at(sample + steps_.begin + step), out.subspan(step * width, width));
  }

  std::shared_ptr<const Sheet> sheet_;
  const Input& input_;
  Range steps_;
};

// What another file's source sets must agree with the training source, but for how the file is written.
void check_agreement(const proto::CsvSource& own, const proto::CsvSource& training) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  own.GetReflection()->ListFields(own, &fields);
  for (const auto* field : fields) {
    if (std::ranges::contains(std::array{"path", "delimiter", "decimal", "encoding", "header"}, field->name()) ||
        google::protobuf::util::MessageDifferencer().CompareWithFields(own, training, {field}, {field}))
      continue;
    throw FieldError(own, field->name(), "{} differs from the training source's, which applies here too; leave it out",
                     field->name());
  }
}

class TableSource {
 public:
  explicit TableSource(const SourceRequest& request)
      : request_(request),
        own_(request.source.csv()),
        config_(request.job.data().train().csv()),
        length_(config_.has_window() ? config_.window().length() : 1),
        horizon_(config_.has_window() ? config_.window().horizon() : 0) {
    require_field(own_, "path", "csv", R"("table.csv")");
    check_agreement(own_, config_);
    if (label_use(request.job.net()) != LabelUse::kNone) require_field(config_, "label", "csv", R"("price")");
    if (config_.has_window()) require_field(config_.window(), "length", "window", "24");
    check_number(config_.window(), "length", 1, 1 << 24);
    check_number(config_.window(), "horizon", 0, 1 << 24);
  }

  Dataset read() && {
    open();
    reading([&] { arrange(); });
    const std::vector<bool> teaches = reading([&] { return divide(); });
    request_.check_division(data_);
    reading([&] {
      sheet_->table.scan(trains() ? teaches : std::vector<bool>());
      drop_gaps();
      add_keys();
    });
    const Table& table = sheet_->table;
    request_.note_file(own_.path(), table.digest());
    data_.notes = table.notes();
    for (const Input& input : table.schema().inputs) add_field(input);
    if (trains()) record(table.schema());
    return std::move(data_);
  }

 private:
  bool trains() const { return request_.purpose == Purpose::kTrain; }
  // The rows of a sample, its labels' included.
  int64_t span() const { return length_ + (sheet_->table.schema().has_label() ? horizon_ : 0); }

  template <class Work>
  std::invoke_result_t<Work> reading(const Work& work) const {
    return blaming(own_, "path", work);
  }

  void open() {
    Schema schema;
    std::vector<std::string> expected(config_.columns().begin(), config_.columns().end());
    if (trains()) {
      for (const proto::CsvInput& input : config_.input()) expected.append_range(input.columns());
      if (config_.has_label()) expected.push_back(config_.label());
    } else {
      schema = schema_from_json(request_.shape.preprocessing());
      if (request_.purpose == Purpose::kPredict && schema.has_label()) {
        schema.inputs.pop_back();
        schema.columns.pop_back();
      }
      for (const Column& column : schema.columns) expected.push_back(column.name);
    }
    proto::CsvSource written = config_;
    written.MergeFrom(own_);
    CsvFile file = reading([&] { return CsvFile(request_.find(own_.path()), dialect_of(written), expected); });
    if (trains() && expected.empty() && config_.header() && !config_.has_header() && file.header_looks_like_data())
      throw FieldError(own_, "path", "the first row of {} holds numbers; set header to true or false", file.name());
    if (trains()) schema = choose_columns(config_, file, label_use(request_.job.net()));

    Table::Settings settings{Table::Gaps::kRefuse, std::nullopt, request_.memory};
    if (config_.missing() == proto::Missing::FILL) settings.gaps = Table::Gaps::kFill;
    // Predictions must stay in step with the rows.
    if (config_.missing() == proto::Missing::SKIP && request_.purpose != Purpose::kPredict)
      settings.gaps = Table::Gaps::kSkip;
    if (config_.has_match_case()) settings.match_case = config_.match_case();
    sheet_ = reading([&] { return std::make_shared<Sheet>(Table(std::move(file), std::move(schema), settings)); });
  }

  void arrange() {
    const CsvFile& file = sheet_->table.file();
    Timeline& timeline = sheet_->timeline;
    timeline.series = {{0, file.rows()}};
    if (config_.window().has_series()) {
      std::vector<uint64_t> series = sheet_->table.keys_in(file.find(config_.window().series()));
      absl::flat_hash_map<uint64_t, uint64_t> numbers;
      for (uint64_t& key : series) key = numbers.try_emplace(key, numbers.size()).first->second;
      timeline.rows.resize(series.size());
      std::ranges::iota(timeline.rows, 0);
      std::ranges::stable_sort(timeline.rows, {}, [&](int64_t row) { return series[row]; });
      timeline.series.assign(numbers.size(), {});
      for (int64_t at = 0; at < file.rows(); ++at) {
        Range& range = timeline.series[series[timeline.rows[at]]];
        range = {range.empty() ? at : range.begin, at + 1};
      }
    }
    if (config_.has_window()) check_direction(timeline.series.front());
  }

  // Exports often put the newest row first. Only dates that begin with the year can be compared.
  void check_direction(Range series) const {
    const CsvFile& file = sheet_->table.file();
    const Cells first = file.cells_of(sheet_->timeline.row_at(series.begin));
    const Cells last = file.cells_of(sheet_->timeline.row_at(series.end - 1));
    for (int column = 0; column < std::ssize(file.columns()); ++column) {
      const auto earlier = year_first_date(first[column]);
      const auto later = year_first_date(last[column]);
      if (!earlier || !later) continue;
      if (*earlier <= *later) return;
      file.refuse(last[column], column,
                  fmt::format("{} comes after {}, but windows need the oldest row first", last[column], first[column]));
    }
  }

  // Returns which rows training samples have.
  std::vector<bool> divide() {
    const int64_t rows = sheet_->table.file().rows();
    std::vector<bool> teaches(rows, !config_.has_window());
    if (!config_.has_window()) {
      request_.divide(rows, data_);
      for (int64_t i = 0; i < data_.held_out.size(); ++i) teaches[data_.held_out[i]] = false;
    } else {
      divide_windows(teaches);
    }
    return teaches;
  }

  void divide_windows(std::vector<bool>& teaches) {
    const double fraction = request_.holds_out() ? request_.job.data().holdout().fraction() : 0;
    std::vector<Range> kept;
    std::vector<Range> held;
    for (const Range series : sheet_->timeline.series) {
      const int64_t end = series.end - span() + 1;
      if (end <= series.begin) continue;
      const int64_t cut = end - std::llround(fraction * static_cast<double>(end - series.begin));
      held.push_back({cut, end});
      // No row is a label on both sides.
      const int64_t kept_end = cut < end ? cut - std::max<int64_t>(span() - length_ - 1, 0) : end;
      if (kept_end <= series.begin) continue;
      kept.push_back({series.begin, kept_end});
      for (int64_t at = series.begin; at < kept_end + span() - 1; ++at) teaches[sheet_->timeline.row_at(at)] = true;
    }
    if (held.empty()) {
      throw InputError("{}: a window needs {}, but the longest series has {}", sheet_->table.file().name(),
                       count_of(span(), "row"), std::ranges::max(sheet_->timeline.series, {}, &Range::size).size());
    }
    data_.members = Samples::in(kept);
    data_.held_out = Samples::in(held);
  }

  void drop_gaps() {
    const std::vector<int64_t>& gaps = sheet_->table.gaps();
    if (gaps.empty()) return;
    std::vector<bool> is_gap(sheet_->table.file().rows());
    for (const int64_t row : gaps) is_gap[row] = true;
    for (Samples* samples : {&data_.members, &data_.held_out}) {
      std::vector<int64_t> list = samples->list();
      std::erase_if(list, [&](int64_t sample) {
        int64_t at = sample;
        while (at < sample + span() && !is_gap[sheet_->timeline.row_at(at)]) ++at;
        return at < sample + span();
      });
      *samples = Samples(std::move(list));
    }
    if (data_.samples() == 0) throw InputError("{}: every sample has a missing value", sheet_->table.file().name());
  }

  // From a sample's last row.
  void add_keys() {
    std::vector<std::string> names = request_.kept_columns;
    if (config_.window().has_series()) names.insert(names.begin(), config_.window().series());
    std::vector<int> places;
    for (const std::string& name : names) {
      const int place = sheet_->table.file().find(name);
      if (std::ranges::contains(places, place)) continue;
      places.push_back(place);
      data_.key_names.push_back(name);
    }
    if (config_.has_window()) data_.key_names.emplace_back("last_row");
    data_.keys_of = [sheet = sheet_, places, length = length_, numbered = config_.has_window()](int64_t sample) {
      const int64_t row = sheet->timeline.row_at(sample + length - 1);
      const Cells cells = places.empty() ? Cells() : sheet->table.file().cells_of(row);
      std::vector<std::string> keys;
      for (const int place : places) keys.push_back(text_of(cells[place]));
      if (numbered) keys.push_back(std::to_string(row + 1));
      return keys;
    };
  }

  void add_field(const Input& input) {
    const Table& table = sheet_->table;
    const bool is_label = input.name == "label";
    const Range steps = !is_label ? Range{0, length_} : Range{horizon_ > 0 ? length_ : length_ - 1, length_ + horizon_};
    Shape shape;
    if (is_label ? horizon_ > 1 : config_.has_window()) shape.push_back(steps.size());
    if (!is_label) shape.push_back(table.width_of(input));
    const auto [lowest, highest] = table.bounds_of(input);
    Field& field = data_.fields.emplace_back(
        input.gives_ids ? summary_of_ids(input.name, shape, own_.path(), table.vocabulary_of(input))
                        : summary_of_numbers(input.name, shape, own_.path(), lowest, highest),
        std::make_shared<TableReader>(sheet_, input, steps));
    if (!is_label && !input.gives_ids) field.summary.set_scale(request_.job.data().scale());
  }

  void record(const Schema& schema) const {
    for (const Column& column : std::span(schema.columns).first(config_.input().empty() ? schema.inputs[0].end : 0)) {
      const CsvFile& file = sheet_->table.file();
      const auto is_it = [&](const std::string& name) { return file.find(name) == file.find(column.name); };
      if (std::ssize(column.categories) <= kUsualMostCategories || std::ranges::any_of(config_.categories(), is_it))
        continue;
      throw FieldError(own_, "path",
                       "{0}: the column {1:?} has {2} categories; add ignore: {1:?} or categories: {1:?}, or make it a "
                       "categorical input",
                       file.name(), column.name, column.categories.size());
    }
    request_.shape.set_preprocessing(to_json(schema));
    if (!schema.has_label()) return;
    const Column& label = schema.columns.back();
    request_.shape.mutable_class_names()->Assign(label.categories.begin(), label.categories.end());
    if (!label.is_text && label.standardized) request_.shape.set_label_unit(label.deviation);
  }

  const SourceRequest& request_;
  const proto::CsvSource& own_;
  const proto::CsvSource& config_;
  const int64_t length_, horizon_;
  std::shared_ptr<Sheet> sheet_;
  Dataset data_;
};

}  // namespace

Dataset read_table(const SourceRequest& request) { return TableSource(request).read(); }

}  // namespace weft
