#include <list>

#include "cli/local_cluster.h"
#include "cli/node_command.h"

namespace weft {
namespace {

class ThreadCluster final : public LocalCluster {
 public:
  // Runs a node on each processor, on the coordinator's network unless they have their own.
  ThreadCluster(const LocalNodes& local, const std::vector<Processor>& processors, Log log,
                std::unique_ptr<Network> network, std::unique_ptr<Network> node_network = nullptr)
      : network_(std::move(network)), node_network_(std::move(node_network)), coordinator_(*network_, std::move(log)) {
    for (int number = 0; number < std::ssize(processors); ++number) {
      plan::Node identity = local.identity(number);
      processors[number].describe(identity);
      Node& node = nodes_.emplace_back(node_network_ ? *node_network_ : *network_, identity, coordinator_.address(),
                                       duties_of(identity, local.data, processors[number].make_device));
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
  std::unique_ptr<Network> network_, node_network_;
  Coordinator coordinator_;
  std::list<Node> nodes_;
  std::vector<std::jthread> threads_;
};

// Of the first `count` nodes.
std::vector<Processor> open_processors(const LocalNodes& nodes, int count, bool trusts_network) {
  std::vector<Processor> processors(count, {nodes.make_device});
  for (int node = 0; node < count && !nodes.devices.empty(); ++node)
    processors[node] = open_processor(nodes.devices[node], trusts_network);
  return processors;
}

}  // namespace

plan::Node LocalNodes::identity(int node) const {
  plan::Node identity = plan.nodes(node);
  identity.clear_threads();
  if (threads && identity.role() == plan::Node::WORKER) identity.set_threads(*threads);
  return identity;
}

std::unique_ptr<LocalCluster> start_threads(const LocalNodes& nodes) {
  const std::vector<Processor> processors = open_processors(nodes, nodes.plan.nodes_size(), false);
  return std::make_unique<ThreadCluster>(nodes, processors, log_nothing, make_thread_network());
}

std::unique_ptr<LocalCluster> start_listening(const LocalNodes& nodes, const TcpSettings& settings) {
  const std::vector<Processor> processors = open_processors(nodes, 1, settings.plain_tensors);
  TcpSettings worker = settings;
  worker.listen.port = 0;
  worker.has_tensor_port = true;
  // The model travels to and from the coordinator encrypted, whatever the nodes do among themselves.
  return std::make_unique<ThreadCluster>(nodes, processors, log_to_standard_error,
                                         make_tcp_network({settings.secret, settings.listen}),
                                         make_tcp_network(worker));
}

}  // namespace weft
