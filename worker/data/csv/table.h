#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "worker/data/csv/csv_file.h"
#include "worker/data/csv/schema.h"

namespace weft::csv {

// A file read by a schema. Its *values* are a double for each of the schema's columns: a number, or NaN for none; or
// for text, a hash of its normal form. They are kept if they are small beside the memory, and else parsed again when
// they are needed, to the same result.
class Table {
 public:
  enum class Gaps : uint8_t { kRefuse, kFill, kSkip };

  struct Settings {
    Gaps gaps;
    std::optional<bool> match_case;
    uint64_t memory;
  };

  Table(CsvFile file, Schema schema, const Settings& settings);

  // Checks every cell. Unless `teaches` is empty, it completes the schema from the rows that are marked there.
  void scan(const std::vector<bool>& teaches);

  const CsvFile& file() const { return file_; }
  const Schema& schema() const { return schema_; }
  uint64_t digest() const { return digest_; }
  // The rows that are left out, in order.
  const std::vector<int64_t>& gaps() const { return gaps_; }
  // For each column that has categories which the schema lacks, a line that says so.
  const std::vector<std::string>& notes() const { return notes_; }
  bool streams() const { return !values_; }

  // The numbers or ids that an input has in each row, and the bounds of the numbers.
  int64_t width_of(const Input& input) const;
  std::pair<double, double> bounds_of(const Input& input) const;
  // Ids lie below this.
  int64_t vocabulary_of(const Input& input) const;
  void encode(const Input& input, int64_t row, float scale, std::span<float> out) const;
  void encode(const Input& input, int64_t row, std::span<int32_t> out) const;

  // For each row, a hash of the normal form of a column's text.
  std::vector<uint64_t> keys_in(int column) const;

 private:
  struct Findings;

  bool is_label(size_t column) const { return schema_.has_label() && column + 1 == schema_.columns.size(); }
  // Whole numbers lose their decimals, so that a class is the same as "1" and as "1.0".
  std::string spelling_of(std::string_view cell) const;
  std::optional<std::string> key_of(std::string_view spelling) const;
  uint64_t hash_of(std::string_view cell, int file_column) const;

  Findings scan_part(Range rows, const std::vector<bool>& teaches);
  bool parse(const Cells& cells, bool teaches, std::span<double> values, Findings& findings) const;
  void note_text(size_t column, std::string_view cell, bool teaches, double& value, Findings& findings) const;
  void absorb(Findings& all, Findings& part) const;
  void learn(const Findings& all);
  void index_categories();
  const double* values_of(const Input& input, int64_t row) const;
  // -1 for one that training lacks.
  int32_t id_of(size_t column, double value) const;

  CsvFile file_;
  Schema schema_;
  Settings settings_;
  // By the schema's column: its place in the file, its categories' ids by hash, and its numbers' bounds.
  std::vector<int> places_;
  std::vector<absl::flat_hash_map<uint64_t, int32_t>> ids_;
  std::vector<std::pair<double, double>> bounds_;
  std::unique_ptr<double[]> values_;
  std::vector<int64_t> gaps_;
  std::vector<std::string> notes_;
  uint64_t digest_ = 0;
};

}  // namespace weft::csv
