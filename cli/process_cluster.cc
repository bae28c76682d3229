#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "cli/local_cluster.h"
#include "cli/signal_watch.h"
#include "common/error.h"
#include "common/host.h"
#include "common/plan_queries.h"
#include "common/text.h"

namespace weft {
namespace {

// A temporary folder that only this user can enter.
class SocketFolder {
 public:
  SocketFolder() : path_(std::filesystem::temp_directory_path() / "weft-XXXXXX") {
    if (mkdtemp(path_.data()) != nullptr) descriptor_ = open(path_.c_str(), O_PATH | O_DIRECTORY);
    if (descriptor_ < 0) throw RunError("cannot make a folder for sockets at {}: {}", path_, describe_errno(errno));
  }

  ~SocketFolder() {
    close(descriptor_);
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  // A socket's path may have only 107 bytes, and TMPDIR may be longer. Children inherit the descriptor.
  std::string short_path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

 private:
  std::string path_;
  int descriptor_ = -1;
};

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string describe_exit(int status) {
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), sigdescr_np(WTERMSIG(status)));
}

// The child processes. They hold nothing that is not saved elsewhere, so they are simply killed at the end.
class Children {
 public:
  struct Child {
    std::string name;
    std::vector<std::string> arguments, environment;
    int restarts = 0;
  };

  ~Children() {
    for (const auto& [pid, child] : running_) kill(pid, SIGKILL);
    for (const auto& [pid, child] : running_) waitpid(pid, nullptr, 0);
  }

  void start(Child child) {
    const std::scoped_lock lock(mutex_);
    pid_t pid = 0;
    // This very program, even if its file has been replaced since.
    const int error = posix_spawn(&pid, "/proc/self/exe", nullptr, nullptr, c_strings(child.arguments).data(),
                                  c_strings(child.environment).data());
    if (error != 0) throw RunError("cannot start {}: {}", child.name, describe_errno(error));
    running_[pid] = std::move(child);
  }

  // Starts each child again that has been killed. Throws a RunError for one that has exited, or keeps being killed.
  void restart_the_dead() {
    constexpr int kMostRestarts = 100;
    const std::scoped_lock lock(mutex_);
    for (auto [pid, child] : std::map(running_)) {
      int status = 0;
      if (waitpid(pid, &status, WNOHANG) != pid) continue;
      running_.erase(pid);
      const std::string fate = fmt::format("{} (process {}) {}", child.name, pid, describe_exit(status));
      if (WIFEXITED(status) || ++child.restarts > kMostRestarts) throw RunError("{}", fate);
      log_to_standard_error(fate + "; starting it again");
      start(child);
    }
  }

 private:
  std::recursive_mutex mutex_;
  std::map<pid_t, Child> running_;
};

class ProcessCluster final : public LocalCluster {
 public:
  explicit ProcessCluster(const LocalNodes& local) {
    std::vector<std::string> environment;
    for (char** variable = environ; *variable != nullptr; ++variable) environment.emplace_back(*variable);
    const int workers = worker_count(local.plan);
    const int threads =
        workers * local.threads.value_or(std::max(1, usable_cores() / workers)) + local.plan.nodes_size() - workers;
    // A spinning team would keep another process's threads off the cores. The user's own setting comes first, and wins.
    if (threads > usable_cores()) environment.emplace_back("OMP_WAIT_POLICY=passive");

    for (int number = 0; number < local.plan.nodes_size(); ++number) {
      const plan::Node node = local.identity(number);
      std::vector<std::string> arguments{"weft",   node.role() == plan::Node::WORKER ? "worker" : "server",
                                         "--rank", std::to_string(node.rank()),
                                         "--join", coordinator_.address(),
                                         "--data", std::filesystem::absolute(local.data.root() / ".").string()};
      if (node.has_threads()) arguments.insert(arguments.end(), {"--threads", std::to_string(node.threads())});
      if (!local.devices.empty()) arguments.insert(arguments.end(), {"--device", local.devices[number]});
      arguments.insert(arguments.end(), {"--child-of", std::to_string(getpid())});
      children_.start({name_of(node), arguments, environment});
    }
  }

  Coordinator& coordinator() override { return coordinator_; }

 private:
  SocketFolder sockets_;
  std::unique_ptr<Network> network_ = make_socket_network(sockets_.short_path());
  Coordinator coordinator_{*network_};
  Children children_;
  std::shared_ptr<void> watch_ = watch_signals({SIGCHLD}, [this](int) {
    try {
      children_.restart_the_dead();
    } catch (const RunError& error) {
      coordinator_.fail(error.what());
    }
  });
};

}  // namespace

std::unique_ptr<LocalCluster> start_processes(const LocalNodes& nodes) {
  return std::make_unique<ProcessCluster>(nodes);
}

}  // namespace weft
