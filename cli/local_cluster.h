#pragma once

#include "common/node/processor.h"
#include "server/coordinator.h"
#include "worker/data/data_folder.h"

namespace weft {

// What the nodes that `weft train` starts itself are made of.
struct LocalNodes {
  const plan::Plan& plan;
  DataFolder& data;
  // For each worker. Without it, the coordinator divides the cores.
  std::optional<int> threads;
  // By node, as assign_devices gives them. With none, all compute on what `make_device` makes.
  std::vector<std::string> devices;
  DeviceFactory make_device = make_cpu_device;

  plan::Node identity(int node) const;
};

// A coordinator and the nodes that run beside it. Destroying it stops them and waits for them.
class LocalCluster {
 public:
  virtual ~LocalCluster() = default;
  virtual Coordinator& coordinator() = 0;
};

// Every node is a thread.
std::unique_ptr<LocalCluster> start_threads(const LocalNodes& nodes);

// Worker 0 is a thread, and the rest join over TCP.
std::unique_ptr<LocalCluster> start_listening(const LocalNodes& nodes, const TcpSettings& settings);

// Every node is a child process, on sockets that only this user can reach. A child that is killed is started again.
std::unique_ptr<LocalCluster> start_processes(const LocalNodes& nodes);

}  // namespace weft
