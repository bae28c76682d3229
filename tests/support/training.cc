#include "tests/support/training.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <fstream>

#include "cli/local_cluster.h"
#include "cli/planned_job.h"
#include "tests/support/workbench.h"

namespace weft::test {
namespace {

std::vector<std::string> without_planner(std::vector<std::string> settings) {
  settings.insert(settings.begin(), "cluster { auto_partition: false }");
  return settings;
}

}  // namespace

std::vector<NodeBudget> budgets_of(const std::string& job, const std::vector<std::string>& settings) {
  const PlannedJob planned({.job = job, .settings = settings});
  return rehearse_plan(planned.file.job(), planned.net.graph, planned.net.plan);
}

Trained read_run(const std::string& folder, const TrafficBytes& bytes_sent) {
  Trained run{read_weights(folder + "/model.safetensors"), {}, bytes_sent};
  std::ifstream metrics(folder + "/metrics.jsonl");
  for (std::string line; std::getline(metrics, line);) run.metrics.push_back(nlohmann::json::parse(line));
  return run;
}

Weft::Weft(std::vector<std::string> arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("weft");
  std::vector<char*> pointers{program.data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  std::string temporary = "TMPDIR=" + logs_ / "";
  std::vector<char*> environment{temporary.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view setting = *variable;
    if (setting.contains("SAN_OPTIONS=") || setting.starts_with("WEFT_CUDA_MODULE=") ||
        (tests_a_card() && setting.starts_with("LD_LIBRARY_PATH=")))
      environment.push_back(*variable);
  }
  environment.push_back(nullptr);
  const std::string output_path = logs_ / "out";
  const std::string errors_path = logs_ / "err";
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot start " + program);
  if (pid_ > 0) return;
  // A test that crashes must not leave a cluster running.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(output_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open(errors_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  execve(program.c_str(), pointers.data(), environment.data());
  _exit(127);
}

Weft::~Weft() {
  if (!running_) return;
  kill(pid_, SIGKILL);
  wait();
}

std::map<std::string, int> Weft::children() const {
  std::map<std::string, int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::string command = read_file(entry.path() / "cmdline");
    std::ranges::replace(command, '\0', ' ');
    // "weft worker --rank 1 ..."
    if (command.ends_with(fmt::format(" --child-of {} ", pid_)))
      found[command.substr(5, 7) + command[19]] = std::stoi(entry.path().filename());
  }
  return found;
}

int Weft::wait() {
  int status = 0;
  waitpid(pid_, &status, 0);
  running_ = false;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Trained train_on_threads(const std::string& job, const std::vector<std::string>& settings, const Devices& devices,
                         const std::string& out) {
  const Scratch scratch;
  PlannedJob planned({.job = job, .settings = without_planner(settings)});
  const proto::Job& settled = planned.file.job();
  RunFolder folder(out.empty() ? scratch / "run" : out, /*resume=*/true, log_nothing);
  LocalNodes nodes{planned.net.plan, planned.data, std::nullopt, {}, devices.make};
  for (int node = 0; node < nodes.plan.nodes_size() && !devices.make; ++node)
    nodes.devices.push_back(devices.names[node % devices.names.size()]);
  const auto cluster = start_threads(nodes);
  const Team team = cluster->coordinator().await_team(settled.cluster().workers(), settled.cluster().servers(), 60);
  Mission mission = planned.mission();
  mission.log = [](const std::string& news) {
    if (news.ends_with("recovering")) throw std::runtime_error(news);
  };
  const Outcome outcome = supervise(cluster->coordinator(), mission, folder, team);
  return read_run(folder.model_path().parent_path(), outcome.bytes_sent);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

int64_t kilobytes_of(int pid, const std::string& entry) {
  const std::string facts = read_file(fmt::format("/proc/{}/status", pid));
  const size_t at = facts.find(entry + ":");
  return at == std::string::npos ? 0 : std::stoll(facts.substr(at + entry.size() + 1));
}

Trained train_on_processes(const std::string& job, const std::vector<std::string>& settings,
                           std::optional<int> threads) {
  const Scratch scratch;
  std::vector<std::string> arguments{"train", job, "--processes", "--json", "--out", scratch / "run"};
  for (const std::string& setting : without_planner(settings)) arguments.insert(arguments.end(), {"--set", setting});
  if (threads) arguments.insert(arguments.end(), {"--threads", std::to_string(*threads)});
  Weft weft(arguments);
  if (weft.wait() != 0) throw std::runtime_error(weft.errors());
  const auto sent = nlohmann::json::parse(weft.output()).at("bytes_sent");
  return read_run(scratch / "run", {sent.at("activations"), sent.at("activation_gradients"),
                                    sent.at("weight_gradients"), sent.at("weights")});
}

double update_error(const NamedValues& start, const NamedValues& reference, const NamedValues& actual) {
  if (start.empty() || actual.size() != start.size()) return INFINITY;
  double worst = 0;
  for (const auto& [name, before] : start) {
    std::vector<float> change(before.size());
    std::vector<double> expected(before.size());
    for (size_t i = 0; i < before.size(); ++i) {
      change[i] = actual.at(name).at(i) - before[i];
      expected[i] = reference.at(name).at(i) - before[i];
    }
    if (std::ranges::count(expected, 0.0) == std::ssize(expected)) throw std::runtime_error(name + " did not train");
    worst = std::max(worst, relative_error(change, expected));
  }
  return worst;
}

}  // namespace weft::test
