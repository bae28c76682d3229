#include <list>

#include "cli/local_cluster.h"
#include "server/parameter_server.h"
#include "worker/runtime/worker.h"

namespace weft {
namespace {

class ThreadCluster final : public LocalCluster {
 public:
  ThreadCluster(const plan::Plan& plan, DataFolder& data, const DeviceFactory& make_device) {
    for (const plan::Node& identity : plan.nodes()) {
      Node& node =
          nodes_.emplace_back(*network_, identity, coordinator_.address(), role_for(identity, data, make_device));
      threads_.emplace_back([this, &node](const std::stop_token& stop) {
        const std::stop_callback leave(stop, [&] { node.leave(); });
        try {
          node.serve();
        } catch (const std::exception& error) {
          coordinator_.fail(error.what());
        }
      });
    }
  }

  Coordinator& coordinator() override { return coordinator_; }

 private:
  std::unique_ptr<Network> network_ = make_thread_network();
  Coordinator coordinator_{*network_};
  std::list<Node> nodes_;
  std::vector<std::jthread> threads_;
};

}  // namespace

RoleFactory role_for(const plan::Node& node, DataFolder& data, const DeviceFactory& make_device) {
  return node.role() == plan::Node::WORKER ? worker_role(data, make_device) : server_role(make_device);
}

std::unique_ptr<LocalCluster> start_threads(const plan::Plan& plan, DataFolder& data,
                                            const DeviceFactory& make_device) {
  return std::make_unique<ThreadCluster>(plan, data, make_device);
}

}  // namespace weft
