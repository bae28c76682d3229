#include "worker/data/csv/table.h"

#define XXH_INLINE_ALL
#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <xxhash.h>

#include <bit>
#include <cmath>

#include "common/error.h"
#include "common/text.h"
#include "worker/data/spread.h"

namespace weft::csv {
namespace {

// They travel in a job's plan.
constexpr size_t kMostCategories = 1'000'000;
constexpr size_t kMostCategoryBytes = 16'000'000;
// A file is scanned in parts of about this size, which does not depend on the threads, and so neither do the sums.
constexpr int64_t kBytesInPart = int64_t{1} << 20;
constexpr int64_t kPartsAtOnce = 64;

uint64_t hash(std::string_view text, uint64_t seed = 0) { return XXH3_64bits_withSeed(text.data(), text.size(), seed); }

// Sums about the first number, so that a large offset costs no precision.
struct Moments {
  double count = 0, origin = 0, sum = 0, squares = 0;
  double lowest = INFINITY, highest = -INFINITY;

  void add(double value) {
    if (count++ == 0) origin = value;
    sum += value - origin;
    squares += (value - origin) * (value - origin);
  }

  void add(const Moments& other) {
    if (count == 0) origin = other.origin;
    const double shift = other.origin - origin;
    squares += other.squares + 2 * shift * other.sum + shift * shift * other.count;
    sum += other.sum + shift * other.count;
    count += other.count;
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
  }
};

struct Sighting {
  // The first.
  std::string_view cell;
  uint64_t key;
  bool teaches;
};

std::vector<Range> parts_of(const CsvFile& file) {
  const int64_t rows = ceil_div(kBytesInPart, ceil_div(static_cast<int64_t>(file.bytes()), file.rows()));
  std::vector<Range> parts;
  for (int64_t row = 0; row < file.rows(); row += rows) parts.push_back({row, std::min(row + rows, file.rows())});
  return parts;
}

double standardized(const Column& column, double value) {
  if (std::isnan(value)) value = column.mean;
  return column.standardized ? (value - column.mean) / column.deviation : value;
}

}  // namespace

// By the schema's column.
struct Table::Findings {
  explicit Findings(size_t columns = 0) : moments(columns), sightings(columns), unseen(columns) {}

  std::vector<Moments> moments;
  // By the hash of a cell as it is written.
  std::vector<absl::flat_hash_map<uint64_t, Sighting>> sightings;
  // The first cell whose category the schema lacks.
  std::vector<std::optional<std::string_view>> unseen;
  std::vector<int64_t> gaps;
  uint64_t digest = 0;
  size_t categories = 0, category_bytes = 0;
};

Table::Table(CsvFile file, Schema schema, const Settings& settings)
    : file_(std::move(file)), schema_(std::move(schema)), settings_(settings) {
  std::vector<int> numeric;
  for (const Column& column : schema_.columns) {
    places_.push_back(file_.find(column.name));
    if (!column.is_text) numeric.push_back(places_.back());
  }
  file_.settle_decimal(numeric);
  // Every worker of a host may keep its own.
  if (const size_t count = file_.rows() * places_.size(); count * sizeof(double) <= settings.memory / 8)
    values_ = std::make_unique_for_overwrite<double[]>(count);
}

std::string Table::spelling_of(std::string_view cell) const {
  constexpr double kLargestExact = 1e15;
  double value = 0;
  if (cell.find_first_of(".,") != std::string_view::npos &&
      parse_plain_number(cell, file_.decimal() != '.' && cell.contains(',') ? ',' : '.', value) &&
      value == std::trunc(value) && std::abs(value) < kLargestExact) {
    return std::to_string(static_cast<int64_t>(value));
  }
  return text_of(cell);
}

std::optional<std::string> Table::key_of(std::string_view spelling) const {
  if (spelling.size() > 1) spelling = absl::StripSuffix(spelling, ".");
  return normal_form(spelling, settings_.match_case.value_or(false));
}

uint64_t Table::hash_of(std::string_view cell, int file_column) const {
  if (const std::optional<std::string> key = key_of(spelling_of(cell))) return hash(*key);
  file_.refuse(cell, file_column,
               fmt::format(R"({:?} is not UTF-8; save the file so, or set its encoding, such as "windows-1252")",
                           cell.substr(0, kMostQuoted)));
}

void Table::scan(const std::vector<bool>& teaches) {
  if (teaches.empty()) index_categories();
  const std::vector<Range> parts = parts_of(file_);
  Findings all(places_.size());
  for (const std::string& name : file_.columns()) all.digest = hash(name, all.digest);
  for (int64_t first = 0; first < std::ssize(parts); first += kPartsAtOnce) {
    std::vector<Findings> found(std::min(kPartsAtOnce, std::ssize(parts) - first));
    spread_over_cores(std::ssize(found), [&](int64_t i) { found[i] = scan_part(parts[first + i], teaches); });
    for (Findings& part : found) absorb(all, part);
  }
  if (!teaches.empty()) learn(all);
  digest_ = all.digest;
  gaps_ = std::move(all.gaps);
  for (size_t at = 0; at < places_.size(); ++at) {
    const Column& column = schema_.columns[at];
    if (all.unseen[at]) {
      notes_.push_back(fmt::format("the column {:?} has categories that were not trained on, such as {:?}", column.name,
                                   all.unseen[at]->substr(0, kMostQuoted)));
    }
    const Moments& seen = all.moments[at];
    const auto [lowest, highest] = bounds_.emplace_back(standardized(column, std::min(seen.lowest, column.mean)),
                                                        standardized(column, std::max(seen.highest, column.mean)));
    const auto fits = [](double value) { return std::isfinite(static_cast<float>(value)); };
    if (std::isfinite(column.deviation) && fits(lowest) && fits(highest)) continue;
    throw InputError("{}, column {:?}: its numbers, from {} to {}, are too large for 32-bit floats", file_.name(),
                     column.name, seen.lowest, seen.highest);
  }
}

Table::Findings Table::scan_part(Range rows, const std::vector<bool>& teaches) {
  const size_t width = places_.size();
  Findings findings(width);
  std::vector<double> scratch(width);
  Cells cells;
  const std::string_view start = file_.from(rows.begin);
  std::string_view rest = start;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    file_.take(rest, cells);
    const std::span values = values_ ? std::span(&values_[row * width], width) : std::span(scratch);
    if (!parse(cells, !teaches.empty() && teaches[row], values, findings)) findings.gaps.push_back(row);
  }
  findings.digest = hash(start.substr(0, start.size() - rest.size()));
  return findings;
}

// Returns whether the row is kept.
bool Table::parse(const Cells& cells, bool teaches, std::span<double> values, Findings& findings) const {
  for (size_t at = 0; at < places_.size(); ++at) {
    const std::string_view cell = cells[places_[at]];
    const bool is_gap = schema_.columns[at].is_text ? cell.empty() || (is_label(at) && is_missing(cell))
                                                    : std::isnan(values[at] = file_.number(cells, places_[at]));
    if (!is_gap) continue;
    if (settings_.gaps == Gaps::kRefuse) {
      file_.refuse(cell, places_[at],
                   fmt::format("{}; correct it, or train with missing: FILL or SKIP",
                               cell.empty() ? "the cell is empty" : fmt::format("{:?} marks a missing value", cell)));
    }
    if (settings_.gaps == Gaps::kSkip || is_label(at)) return false;
  }
  for (size_t at = 0; at < places_.size(); ++at) {
    if (schema_.columns[at].is_text) {
      note_text(at, cells[places_[at]], teaches, values[at], findings);
      continue;
    }
    Moments& moments = findings.moments[at];
    moments.lowest = std::min(moments.lowest, values[at]);
    moments.highest = std::max(moments.highest, values[at]);
    if (teaches && !std::isnan(values[at])) moments.add(values[at]);
  }
  return true;
}

void Table::note_text(size_t column, std::string_view cell, bool teaches, double& value, Findings& findings) const {
  const auto [entry, is_new] = findings.sightings[column].try_emplace(hash(cell));
  Sighting& sighting = entry->second;
  if (is_new) sighting = {cell, hash_of(cell, places_[column])};
  // A class that only held-out rows have is still one of the classes.
  const bool is_learning = ids_.empty();
  sighting.teaches = sighting.teaches || teaches || (is_learning && is_label(column));
  value = std::bit_cast<double>(sighting.key);
  if (!is_new || is_learning || ids_[column].contains(sighting.key)) return;
  if (is_label(column)) {
    file_.refuse(cell, places_[column],
                 fmt::format("the training data has no class {:?}{}", cell.substr(0, kMostQuoted),
                             suggestion(cell, schema_.columns[column].categories)));
  }
  if (!findings.unseen[column]) findings.unseen[column] = cell;
}

void Table::absorb(Findings& all, Findings& part) const {
  all.digest = hash(std::to_string(part.digest), all.digest);
  all.gaps.append_range(part.gaps);
  for (size_t at = 0; at < places_.size(); ++at) {
    all.moments[at].add(part.moments[at]);
    if (!all.unseen[at]) all.unseen[at] = part.unseen[at];
    for (const auto& [written, sighting] : part.sightings[at]) {
      if (!sighting.teaches || !all.sightings[at].try_emplace(written, sighting).second) continue;
      all.category_bytes += sighting.cell.size();
      if (++all.categories <= kMostCategories && all.category_bytes <= kMostCategoryBytes) continue;
      const auto most = std::ranges::max_element(all.sightings, {}, [](const auto& seen) { return seen.size(); });
      throw InputError("{} has more than {} categories or {} of their names, most in the column {:?}; ignore that",
                       file_.name(), kMostCategories, format_bytes(kMostCategoryBytes),
                       schema_.columns[most - all.sightings.begin()].name);
    }
  }
}

void Table::learn(const Findings& all) {
  for (size_t at = 0; at < places_.size(); ++at) {
    Column& column = schema_.columns[at];
    const Moments& moments = all.moments[at];
    if (moments.count == 0 && all.sightings[at].empty())
      throw InputError("{}, column {:?}: no row that is trained on has a value", file_.name(), column.name);
    if (!column.is_text) {
      const double offset = moments.sum / moments.count;
      const double variance = moments.squares / moments.count - offset * offset;
      column.mean = moments.origin + offset;
      column.deviation = variance <= 0 ? 1 : std::sqrt(variance);
      continue;
    }
    // Numbers by value, then text by its normal form; and each in its first spelling.
    std::vector<std::tuple<double, std::string, const char*, std::string>> found;
    for (const auto& [written, sighting] : all.sightings[at]) {
      const std::string spelling = spelling_of(sighting.cell);
      const std::string key = *key_of(spelling);
      found.emplace_back(parse_number(key, '.').value_or(INFINITY), key, sighting.cell.data(), spelling);
    }
    std::ranges::sort(found);
    const std::string* last_key = nullptr;
    for (const auto& [value, key, cell, spelling] : found) {
      if (last_key == nullptr || key != *last_key) column.categories.push_back(spelling);
      last_key = &key;
      const std::string& first = column.categories.back();
      if (settings_.match_case || key.size() > 2 || key == "no" ||
          normal_form(absl::StripSuffix(first, "."), true) == normal_form(absl::StripSuffix(spelling, "."), true))
        continue;
      file_.refuse({cell, 0}, places_[at],
                   fmt::format("{:?} and {:?} may be one category or two; set match_case", first, spelling));
    }
  }
  index_categories();
}

void Table::index_categories() {
  for (const Column& column : schema_.columns) {
    auto& ids = ids_.emplace_back();
    for (const std::string& name : column.categories) ids.emplace(hash(key_of(name).value_or("")), ids.size());
  }
}

int64_t Table::width_of(const Input& input) const {
  int64_t width = 0;
  for (size_t at = input.begin; at < input.end; ++at)
    width += schema_.columns[at].is_text && !input.gives_ids ? std::ssize(schema_.columns[at].categories) : 1;
  return width;
}

std::pair<double, double> Table::bounds_of(const Input& input) const {
  std::pair<double, double> all{INFINITY, -INFINITY};
  for (size_t at = input.begin; at < input.end; ++at) {
    const auto [lowest, highest] = schema_.columns[at].is_text ? std::pair(0.0, 1.0) : bounds_[at];
    all = {std::min(all.first, lowest), std::max(all.second, highest)};
  }
  return all;
}

int64_t Table::vocabulary_of(const Input& input) const {
  int64_t size = 0;
  for (size_t at = input.begin; at < input.end; ++at)
    size += std::ssize(schema_.columns[at].categories) + (is_label(at) ? 0 : 1);
  return size;
}

const double* Table::values_of(const Input& input, int64_t row) const {
  if (values_) return &values_[row * places_.size()];
  thread_local Cells cells;
  thread_local std::vector<double> values;
  values.resize(places_.size());
  std::string_view rest = file_.from(row);
  file_.take(rest, cells);
  for (size_t at = input.begin; at < input.end; ++at) {
    values[at] = schema_.columns[at].is_text ? std::bit_cast<double>(hash_of(cells[places_[at]], places_[at]))
                                             : file_.number(cells, places_[at]);
  }
  return values.data();
}

int32_t Table::id_of(size_t column, double value) const {
  const auto found = ids_[column].find(std::bit_cast<uint64_t>(value));
  return found == ids_[column].end() ? -1 : found->second;
}

void Table::encode(const Input& input, int64_t row, float scale, std::span<float> out) const {
  if (input.gives_ids) {
    std::vector<int32_t> ids(out.size());
    encode(input, row, ids);
    std::ranges::copy(ids, out.begin());
    return;
  }
  const double* values = values_of(input, row);
  auto next = out.begin();
  for (size_t at = input.begin; at < input.end; ++at) {
    const Column& column = schema_.columns[at];
    if (!column.is_text) {
      *next++ = static_cast<float>(standardized(column, values[at])) * scale;
      continue;
    }
    std::fill_n(next, column.categories.size(), 0.0F);
    if (const int32_t id = id_of(at, values[at]); id >= 0) next[id] = scale;
    next += std::ssize(column.categories);
  }
}

void Table::encode(const Input& input, int64_t row, std::span<int32_t> out) const {
  const double* values = values_of(input, row);
  // Each column's ids begin with the one for unseen values, which a label lacks.
  int32_t first = is_label(input.begin) ? 0 : 1;
  for (size_t at = input.begin; at < input.end; ++at) {
    out[at - input.begin] = first + id_of(at, values[at]);
    first += static_cast<int32_t>(schema_.columns[at].categories.size()) + 1;
  }
}

std::vector<uint64_t> Table::keys_in(int column) const {
  std::vector<uint64_t> keys(file_.rows());
  const std::vector<Range> parts = parts_of(file_);
  spread_over_cores(std::ssize(parts), [&](int64_t part) {
    Cells cells;
    std::string_view rest = file_.from(parts[part].begin);
    for (int64_t row = parts[part].begin; row < parts[part].end; ++row) {
      file_.take(rest, cells);
      if (cells[column].empty()) file_.refuse(cells[column], column, "the cell is empty, but must name a series");
      keys[row] = hash_of(cells[column], column);
    }
  });
  return keys;
}

}  // namespace weft::csv
