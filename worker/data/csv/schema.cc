#include "worker/data/csv/schema.h"

#include <nlohmann/json.hpp>

#include "common/error.h"
#include "worker/data/preprocessing.h"

namespace weft::csv {

using Json = nlohmann::ordered_json;

std::string to_json(const Schema& schema) {
  Json fields = Json::array();
  for (const Input& input : schema.inputs) {
    Json columns = Json::array();
    for (size_t at = input.begin; at < input.end; ++at) {
      const Column& column = schema.columns[at];
      columns.push_back(column.is_text ? Json{{"name", column.name}, {"categories", column.categories}}
                                       : Json{{"name", column.name},
                                              {"mean", column.mean},
                                              {"deviation", column.deviation},
                                              {"standardized", column.standardized}});
    }
    fields.push_back({{"name", input.name}, {"ids", input.gives_ids}, {"columns", columns}});
  }
  return preprocessing_text("csv", {{"fields", fields}});
}

Schema schema_from_json(const std::string& text) try {
  const Json json = Json::parse(text);
  if (json.at("format_version") > kPreprocessingVersion)
    throw InputError("the run's preprocessing is of a later release");
  Schema schema;
  for (const Json& field : json.at("fields")) {
    const size_t begin = schema.columns.size();
    for (const Json& entry : field.at("columns")) {
      schema.columns.push_back({entry.at("name"), entry.contains("categories"),
                                entry.value("categories", std::vector<std::string>()), entry.value("mean", 0.0),
                                entry.value("deviation", 1.0), entry.value("standardized", true)});
    }
    if (begin == schema.columns.size()) throw InputError("the run's preprocessing has a field without columns");
    schema.inputs.push_back({field.at("name"), field.at("ids"), begin, schema.columns.size()});
  }
  if (schema.inputs.empty()) throw InputError("the run's preprocessing has no fields");
  return schema;
} catch (const Json::exception& error) {
  throw InputError("the run's preprocessing is damaged: {}", error.what());
}

}  // namespace weft::csv
