#pragma once

#include <nlohmann/json.hpp>

#include "proto/service.pb.h"

// Results, jobs and nodes as scripts and the page see them.
namespace weft {

using Json = nlohmann::ordered_json;

// "running".
std::string name_of(wire::JobRecord::State state);

Json test_json(const wire::TestResult& test);
Json best_json(const stored::Standing& standing);
Json job_json(const wire::JobRecord& record);
Json cluster_json(const wire::Reply& status);

// A name or a path need not be valid UTF-8, but JSON must.
std::string dump(const Json& json);
// The text as that would leave it.
std::string valid_text(const std::string& text);

}  // namespace weft
