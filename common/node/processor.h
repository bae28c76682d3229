#pragma once

#include <optional>

#include "common/device/cpu/cpu_device.h"
#include "proto/plan.pb.h"

namespace weft {

// What a node computes on.
struct Processor {
  DeviceFactory make_device = make_cpu_device;
  std::optional<plan::Card> card;

  void describe(plan::Node& identity) const {
    if (card) *identity.mutable_card() = *card;
  }
};

// Reads --device, and gives each node, workers first, "cpu" or "cuda:N". Throws an InputError if one is absent.
std::vector<std::string> assign_devices(const std::string& option, int workers, int servers = 0);

// For one of those names, before the process has other threads. NCCL neither encrypts nor asks for the secret, so it
// is kept to the loopback interface unless the network is trusted.
Processor open_processor(const std::string& name, bool trusts_network = false);

}  // namespace weft
