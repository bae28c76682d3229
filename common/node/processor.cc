#include "common/node/processor.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/device/cuda_backend.h"
#include "common/error.h"
#include "common/text.h"

namespace weft {
namespace {

constexpr std::string_view kCudaPrefix = "cuda:";

// None for the CPU.
std::optional<int> card_named(const std::string& name) {
  if (name == "cpu") return std::nullopt;
  int index = 0;
  if (name != "cuda" &&
      !(name.starts_with(kCudaPrefix) && absl::SimpleAtoi(name.substr(kCudaPrefix.size()), &index) && index >= 0))
    throw InputError(
        R"(--device: "{}" is not a device; give cpu, cuda:N, auto, or one for each worker, as in cuda:0,cpu)", name);
  int count = 0;
  try {
    count = load_cuda().count();
  } catch (const InputError& error) {
    throw InputError("--device {}: {}", name, error.what());
  }
  if (index >= count)
    throw InputError("--device {}: this host has only {}; see `weft devices`", name, count_of(count, "GPU"));
  return index;
}

int usable_cards() {
  try {
    return load_cuda().count();
  } catch (const InputError&) {
    return 0;
  }
}

// The same for processes that share a loopback interface.
std::string loopback_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot + " " + std::filesystem::read_symlink("/proc/self/ns/net").string();
}

}  // namespace

std::vector<std::string> assign_devices(const std::string& option, int workers, int servers) {
  std::vector<std::string> names = absl::StrSplit(absl::AsciiStrToLower(option), ',');
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  if (names == std::vector<std::string>{"auto"}) {
    names.clear();
    for (int card = 0, cards = std::min(usable_cards(), workers); card < cards; ++card)
      names.push_back(fmt::format("{}{}", kCudaPrefix, card));
  } else {
    for (const std::string& name : names) card_named(name);
    if (names.size() == 1) names.resize(workers, std::string(names.front()));
    if (std::ssize(names) != workers && std::ssize(names) != workers + servers) {
      throw InputError(
          "--device names {}, but there {} {}{}; name one for all workers, or one for each, and see --workers",
          count_of(std::ssize(names), "device"), workers == 1 ? "is" : "are", count_of(workers, "worker"),
          servers > 0 ? " and " + count_of(servers, "server") : "");
    }
  }
  names.resize(workers + servers, "cpu");
  return names;
}

Processor open_processor(const std::string& name, bool trusts_network) {
  const std::optional<int> index = card_named(name);
  if (!index) return {};
  // NOLINTBEGIN(concurrency-mt-unsafe)
  if (!trusts_network) setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  // Its status port would answer any user of the host.
  setenv("NCCL_RAS_ENABLE", "0", 0);
  // NOLINTEND(concurrency-mt-unsafe)
  const CudaBackend& cuda = load_cuda();
  const CardFacts facts = cuda.inspect(*index);
  plan::Card card;
  card.set_name(facts.name);
  card.set_uuid(facts.uuid);
  card.set_memory(facts.free_memory);
  card.set_fabric(trusts_network ? "trusted network" : loopback_identity());
  return {[&cuda, index](const DeviceSettings& settings) { return cuda.open(*index, settings); }, card};
}

}  // namespace weft
