#include "cli/node_command.h"

#include <malloc.h>
#include <sys/prctl.h>

#include <csignal>

#include "cli/plan_chart.h"
#include "cli/planning.h"
#include "cli/signal_watch.h"
#include "common/node/processor.h"
#include "common/transport/client.h"
#include "server/job_service.h"
#include "server/parameter_server.h"
#include "worker/runtime/worker.h"

namespace weft {
namespace {

Processor processor_from(const NodeOptions& options) {
  return open_processor(assign_devices(options.device, 1).front(), options.plain_tensors);
}

plan::Node identity_from(plan::Node::Role role, const NodeOptions& options, const Processor& processor) {
  plan::Node identity;
  processor.describe(identity);
  identity.set_role(role);
  if (options.rank) identity.set_rank(*options.rank);
  if (options.threads) identity.set_threads(*options.threads);
  return identity;
}

// Waits for the coordinator, which also shows whether it takes this node's secret and version. Returns false if a
// signal comes first.
bool greet(const Endpoint& coordinator, const Secret& secret) {
  std::atomic<bool> stopped = false;
  const auto signals = watch_signals({SIGINT, SIGTERM}, [&](int) { stopped = true; });
  Client client(coordinator, secret);
  wire::Request hello;
  hello.mutable_hello();
  constexpr double kSecondsATry = 2;
  constexpr int kTriesANotice = 15;
  for (int attempt = 0; !stopped; ++attempt) {
    if (client.try_ask(hello, kSecondsATry)) return true;
    if (attempt % kTriesANotice == 0) log_to_standard_error("waiting for the coordinator at " + coordinator.text());
  }
  return false;
}

}  // namespace

void keep_freed_memory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread so far.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  // NOLINTEND(concurrency-mt-unsafe)
}

Duties duties_of(const plan::Node& node, DataFolder& data, const DeviceFactory& make_device) {
  return node.role() == plan::Node::WORKER ? worker_duties(data, make_device) : server_duties(make_device);
}

void run_node(plan::Node::Role role, const NodeOptions& options, const Secret& secret) {
  keep_freed_memory();
  const Processor processor = processor_from(options);
  const Endpoint coordinator = Endpoint::parse(options.join, {"", kUsualPort});
  DataFolder data(options.data, DataFolder::Reach::kInside);
  if (!greet(coordinator, secret)) return;

  const std::string nearest = coordinator.local_address_towards();
  const Endpoint listen = Endpoint::parse(options.listen, {nearest});
  const Endpoint advertise =
      Endpoint::parse(options.advertise, {listen.host == "0.0.0.0" ? nearest : listen.resolve()});
  // A port that the user chose may be the only one that a firewall lets through.
  const bool has_tensor_port = options.plain_tensors || (listen.port == 0 && advertise.port == 0);
  const auto network =
      make_tcp_network({secret, listen, advertise, options.plain_tensors, options.shared_folder, has_tensor_port});
  const plan::Node identity = identity_from(role, options, processor);
  Node node(*network, identity, coordinator.address(), duties_of(identity, data, processor.make_device),
            log_to_standard_error);
  const auto signals = watch_signals({SIGINT, SIGTERM}, [&](int) { node.retire(); });
  node.serve();
}

void run_child_node(plan::Node::Role role, const NodeOptions& options, int parent) {
  // Die with the parent, however it ends; and leave what reaches the whole group to the parent, which saves first.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) return;
  prctl(PR_SET_NAME, "weft");
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  keep_freed_memory();

  const Processor processor = processor_from(options);
  DataFolder data(options.data, DataFolder::Reach::kAnywhere);
  const auto network = make_socket_network(std::filesystem::path(describe_address(options.join)).parent_path());
  const plan::Node identity = identity_from(role, options, processor);
  Node(*network, identity, options.join, duties_of(identity, data, processor.make_device)).serve();
}

void run_coordinator(const TcpSettings& settings, const std::filesystem::path& state, const PageOptions& page) {
  const auto network = make_tcp_network(settings);
  JobService service(*network, state, plan_for_team, log_to_standard_error, chart_plan);
  const auto page_server = serve_page(page, [&] { return service.overview(); });
  const auto signals = watch_signals({SIGINT, SIGTERM}, [&](int) { service.stop(); });
  log_to_standard_error("listening on " + describe_address(service.address()));
  service.serve();
}

}  // namespace weft
