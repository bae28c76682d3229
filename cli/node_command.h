#pragma once

#include "cli/page_options.h"
#include "common/device/device.h"
#include "common/node/node.h"
#include "worker/data/data_folder.h"

namespace weft {

struct NodeOptions {
  std::string join, listen, advertise;
  std::optional<int> rank, threads;
  std::string device = "cpu";
  std::filesystem::path data = ".";
  bool plain_tensors = false;
  std::filesystem::path shared_folder;
};

// ZeroMQ allocates every frame that it receives. Unless freed frames are kept, each costs its page faults again.
// Call it before any thread starts.
void keep_freed_memory();

Duties duties_of(const plan::Node& node, DataFolder& data, const DeviceFactory& make_device);

// `weft worker` and `weft server`. Returns when told to leave, by the coordinator or by a signal.
void run_node(plan::Node::Role role, const NodeOptions& options, const Secret& secret);
// The same, as a child of `weft train --processes`.
void run_child_node(plan::Node::Role role, const NodeOptions& options, int parent);

// `weft coordinator`. Returns on SIGINT or SIGTERM.
void run_coordinator(const TcpSettings& settings, const std::filesystem::path& state, const PageOptions& page = {});

}  // namespace weft
