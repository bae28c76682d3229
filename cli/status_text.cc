#include "cli/status_text.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include "cli/json_output.h"
#include "cli/progress.h"
#include "cli/table.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "common/transport/port.h"
#include "server/job_store.h"
#include "server/referee.h"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;
using wire::JobRecord;

std::string state_of(const JobRecord& record) { return absl::AsciiStrToLower(JobRecord::State_Name(record.state())); }

std::string remark_on(const JobRecord& record) {
  if (record.has_failure()) return record.failure().message();
  if (!record.waiting_for().empty()) return "waiting for " + record.waiting_for();
  if (!record.has_test()) return "";
  return describe(record.test()) + (record.has_standing() ? ". " + describe(record.standing()) : "");
}

Table job_table(const google::protobuf::RepeatedPtrField<JobRecord>& records) {
  Table table{{"Job", "Name", "State", "Step", "Loss", "Time", ""}};
  for (const JobRecord& record : records) {
    const bool timed = record.started() > 0 && record.state() != JobRecord::QUEUED;
    const double end = record.ended() > 0 ? record.ended() : seconds_since_1970();
    table.push_back({std::to_string(record.id()), record.name(), state_of(record),
                     record.steps() > 0 ? fmt::format("{}/{}", record.step(), record.steps()) : "",
                     record.step() > 0 ? fmt::format("{:.4f}", record.loss()) : "",
                     timed ? describe_duration(std::max(0.0, end - record.started())) : "", remark_on(record)});
  }
  return table;
}

Json to_json(const JobRecord& record) {
  Json json{{"id", record.id()},     {"name", record.name()},   {"state", state_of(record)},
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

}  // namespace

std::string describe_job(const JobRecord& record) {
  google::protobuf::RepeatedPtrField<JobRecord> one;
  *one.Add() = record;
  return render(job_table(one));
}

std::string describe_cluster(const wire::Reply& status) {
  Table nodes{{"Node", "Host", "Address", "Cores", "Memory", "State"}};
  for (const wire::Member& member : status.members()) {
    nodes.push_back({name_of(member.node()), member.host_name(), describe_address(member.address()),
                     std::to_string(member.cores()), format_bytes(member.memory()),
                     member.generation() != 0 ? "busy" : "idle"});
  }
  return fmt::format("{}\n{}", status.members().empty() ? "No nodes have joined.\n" : render(nodes),
                     status.jobs().empty() ? "No jobs have been submitted.\n" : render(job_table(status.jobs())));
}

std::string job_as_json(const JobRecord& record) { return dump(to_json(record)) + "\n"; }

std::string cluster_as_json(const wire::Reply& status) {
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
  for (const JobRecord& record : status.jobs()) json["jobs"].push_back(to_json(record));
  return dump(json) + "\n";
}

}  // namespace weft
