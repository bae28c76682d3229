#include "common/host.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

namespace weft {
namespace {

// This process's control groups for a controller, in both versions, and those above them: a limit on any binds.
std::vector<std::filesystem::path> control_groups(const std::string& controller) {
  std::vector<std::filesystem::path> groups;
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {  // "<number>:<controllers>:/<path>"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && !("," + controllers + ",").contains("," + controller + ",")) continue;
    groups.emplace_back("/sys/fs/cgroup/" + controllers);
    for (const auto& name : std::filesystem::path(line.substr(second + 2))) groups.push_back(groups.back() / name);
  }
  return groups;
}

cpu_set_t allowed_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(getpid(), sizeof(allowed), &allowed);
  return allowed;
}

}  // namespace

int machine_cores() {
  const cpu_set_t allowed = allowed_cores();
  return std::max(CPU_COUNT(&allowed), 1);
}

int usable_cores() {
  int64_t cores = machine_cores();
  for (const auto& group : control_groups("cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    const bool found =
        std::ifstream(group / "cpu.max") >> quota >> period ||
        (std::ifstream(group / "cpu.cfs_quota_us") >> quota && std::ifstream(group / "cpu.cfs_period_us") >> period);
    if (found && quota > 0) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

uint64_t machine_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

uint64_t usable_memory() {
  uint64_t bytes = machine_memory();
  for (const auto& group : control_groups("memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string machine_identity() {
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  const cpu_set_t allowed = allowed_cores();
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) identity += fmt::format(" {}", core);
  }
  return identity;
}

}  // namespace weft
