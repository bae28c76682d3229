#pragma once

#include <string>
#include <vector>

namespace weft::csv {

// How one of a table's columns becomes numbers.
struct Column {
  std::string name;
  bool is_text = false;
  // Of text, in the order of their ids.
  std::vector<std::string> categories;
  // Of numbers, over the training rows.
  double mean = 0, deviation = 1;
  bool standardized = true;
};

// A stretch of the columns that makes one of the data's fields.
struct Input {
  std::string name;
  // Text becomes ids, and not one-hot rows.
  bool gives_ids = false;
  size_t begin = 0, end = 0;
};

// All that is learned from a table. With it, any file of the same kind gives the same numbers.
struct Schema {
  std::vector<Column> columns;
  // The last may be "label", which has one column.
  std::vector<Input> inputs;

  bool has_label() const { return inputs.back().name == "label"; }
};

std::string to_json(const Schema& schema);
// Throws an InputError if the text is damaged, or of a later release.
Schema schema_from_json(const std::string& text);

}  // namespace weft::csv
