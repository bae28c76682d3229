#include "cli/hardware.h"

#include "common/job/job_check.h"
#include "common/job/job_parser.h"
#include "common/storage/file.h"
#include "worker/plan/pace.h"

namespace weft {
namespace {

// What encrypted TCP costs a core at each end.
constexpr double kWorkPerByte = 1e-9;
constexpr double kWorkPerMessage = 3e-5;
// A core's, for dividing that among a host's.
constexpr double kGflopsOfACore = 100;

}  // namespace

proto::Hardware read_hardware(const std::filesystem::path& path) {
  proto::Hardware hardware;
  parse_text(read_small_file(path, 1'000'000), path, hardware);
  try {
    require_field(hardware, "worker", "a cluster", "{ count: 4 gflops: 400 memory_gb: 16 link_gbit: 1 }");
    for (const auto* kinds : {&hardware.worker(), &hardware.server()}) {
      for (const proto::Hardware::Hosts& hosts : *kinds) {
        check_number(hosts, "count", 1, kMaxNodesOfARole);
        for (const char* field : {"gflops", "memory_gb", "memory_gb_per_second", "link_gbit"})
          check_number(hosts, field, 1e-6, 1e9);
        check_number(hosts, "latency_ms", 0, 1e6);
      }
    }
  } catch (const FieldError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  }
  return hardware;
}

proto::Hardware usual_hardware(const proto::Cluster& cluster) {
  proto::Hardware hardware;
  hardware.add_worker()->set_count(cluster.workers());
  hardware.add_server()->set_count(cluster.servers());
  return hardware;
}

int host_count(const google::protobuf::RepeatedPtrField<proto::Hardware::Hosts>& kinds) {
  int count = 0;
  for (const proto::Hardware::Hosts& hosts : kinds) count += hosts.count();
  return count;
}

plan::Survey survey_of(const proto::Hardware& hardware, const Graph& graph, const proto::Updater& updater) {
  plan::Survey survey;
  std::vector<const proto::Hardware::Hosts*> kinds;
  for (const auto& [role, list] : {std::pair("worker", &hardware.worker()), {"server", &hardware.server()}}) {
    int rank = 0;
    for (const proto::Hardware::Hosts& hosts : *list) {
      const plan::Pace pace = estimate_pace(graph, updater, {hosts.gflops() * 1e9, hosts.memory_gb_per_second() * 1e9});
      for (int copy = 0; copy < hosts.count(); ++copy) {
        plan::Survey::Node& node = *survey.add_nodes();
        node.set_name(fmt::format("{} {}", role, rank++));
        node.set_host_name("of " + node.name());
        node.set_machine(node.name());
        node.set_memory(static_cast<uint64_t>(hosts.memory_gb() * 1e9));
        node.set_machine_memory(node.memory());
        *node.mutable_pace() = pace;
        kinds.push_back(&hosts);
      }
    }
  }
  for (int from = 0; from < survey.nodes_size(); ++from) {
    for (int to = 0; to < survey.nodes_size(); ++to) {
      if (to == from) continue;
      const double cores = std::max(1.0, kinds[from]->gflops() / kGflopsOfACore);
      plan::Link& link = (*survey.mutable_nodes(from)->mutable_links())[to];
      // One thread encrypts.
      link.set_bytes_per_second(
          std::min(std::min(kinds[from]->link_gbit(), kinds[to]->link_gbit()) * 1e9 / 8, 1 / kWorkPerByte));
      link.set_latency(std::max(kinds[from]->latency_ms(), kinds[to]->latency_ms()) / 1000);
      link.set_work_per_byte(kWorkPerByte / cores);
      link.set_work_per_message(kWorkPerMessage / cores);
    }
  }
  return survey;
}

}  // namespace weft
