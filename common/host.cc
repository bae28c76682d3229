#include "common/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace weft {
namespace {

// This process's control group (version 2) and those above it: a limit on any of them binds.
std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> groups{"/sys/fs/cgroup"};
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& name : std::filesystem::path(line.substr(4))) groups.push_back(groups.back() / name);
  }
  return groups;
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  int64_t cores =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  for (const auto& group : control_groups()) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

uint64_t usable_memory() {
  auto bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const auto& group : control_groups()) {
    uint64_t limit = 0;
    if (std::ifstream(group / "memory.max") >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace weft
