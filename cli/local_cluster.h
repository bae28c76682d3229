#pragma once

#include "common/device/device.h"
#include "server/coordinator.h"
#include "worker/data/dataset.h"

namespace weft {

// A coordinator and a plan's nodes, all on this host. Destroying it stops every node and waits for it.
class LocalCluster {
 public:
  virtual ~LocalCluster() = default;
  virtual Coordinator& coordinator() = 0;
};

// Each node is a thread. The folder must outlive the cluster.
std::unique_ptr<LocalCluster> start_threads(const plan::Plan& plan, DataFolder& data, const DeviceFactory& make_device);

// Each node is a child process, joined over ZeroMQ on sockets that only this user can reach. A child that ends early
// fails the run.
std::unique_ptr<LocalCluster> start_processes(const plan::Plan& plan, const DataFolder& data);

// What such a child does: `weft node`.
struct NodeOptions {
  bool is_server = false;
  int rank = 0;
  std::string sockets;
  std::string coordinator;
  std::filesystem::path data;
  int parent = 0;
};
void run_child_node(const NodeOptions& options);

RoleFactory role_for(const plan::Node& node, DataFolder& data, const DeviceFactory& make_device);

}  // namespace weft
