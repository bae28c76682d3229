#include "server/status_json.h"

#include <absl/strings/ascii.h>

#include "common/transport/port.h"
#include "server/scoreboard.h"

namespace weft {

using wire::JobRecord;

std::string name_of(JobRecord::State state) { return absl::AsciiStrToLower(JobRecord::State_Name(state)); }

Json test_json(const wire::TestResult& test) { return Json::parse("{" + json_members(test) + "}"); }

Json best_json(const stored::Standing& standing) {
  return {{"step", standing.best_step()}, {"metric", standing.metric()}, {"value", standing.best()}};
}

Json job_json(const JobRecord& record) {
  Json json{{"id", record.id()},     {"name", record.name()},   {"state", name_of(record.state())},
            {"step", record.step()}, {"steps", record.steps()}, {"submitted", record.submitted()}};
  if (record.started() > 0) json["started"] = record.started();
  if (record.ended() > 0) json["ended"] = record.ended();
  if (record.step() > 0) json["loss"] = record.loss();
  if (!record.waiting_for().empty()) json["waiting_for"] = record.waiting_for();
  if (record.has_failure()) json["error"] = record.failure().message();
  if (record.has_test()) json["test"] = test_json(record.test());
  if (record.has_standing()) json["best"] = best_json(record.standing());
  return json;
}

Json cluster_json(const wire::Reply& status) {
  Json json{{"nodes", Json::array()}, {"jobs", Json::array()}};
  for (const wire::Member& member : status.members()) {
    Json& node =
        json["nodes"].emplace_back(Json{{"role", member.node().role() == plan::Node::WORKER ? "worker" : "server"},
                                        {"host", member.host_name()},
                                        {"address", describe_address(member.address())},
                                        {"cores", member.cores()},
                                        {"memory", member.memory()},
                                        {"busy", member.generation() != 0}});
    if (member.node().has_rank()) node["rank"] = member.node().rank();
  }
  for (const JobRecord& record : status.jobs()) json["jobs"].push_back(job_json(record));
  return json;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string valid_text(const std::string& text) { return Json::parse(dump(text)); }

}  // namespace weft
