#include "cli/status_text.h"

#include <fmt/format.h>

#include "cli/progress.h"
#include "cli/table.h"
#include "common/plan_queries.h"
#include "common/text.h"
#include "common/transport/port.h"
#include "server/job_store.h"
#include "server/referee.h"
#include "server/status_json.h"

namespace weft {
namespace {

using wire::JobRecord;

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
    table.push_back({std::to_string(record.id()), record.name(), name_of(record.state()),
                     record.steps() > 0 ? fmt::format("{}/{}", record.step(), record.steps()) : "",
                     record.step() > 0 ? fmt::format("{:.4f}", record.loss()) : "",
                     timed ? describe_duration(std::max(0.0, end - record.started())) : "", remark_on(record)});
  }
  return table;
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

}  // namespace weft
