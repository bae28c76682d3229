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

Trained read_run(const std::string& folder, const TrafficBytes& bytes_sent) {
  Trained run{read_weights(folder + "/model.safetensors"), {}, bytes_sent};
  std::ifstream metrics(folder + "/metrics.jsonl");
  for (std::string line; std::getline(metrics, line);) run.metrics.push_back(nlohmann::json::parse(line));
  return run;
}

}  // namespace

Weft::Weft(std::vector<std::string> arguments) {
  std::string program = WEFT_PROGRAM;
  std::vector<char*> pointers{program.data()};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  std::string temporary = "TMPDIR=" + logs_ / "";
  const std::array<char*, 2> environment{temporary.data(), nullptr};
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

int Weft::wait() {
  int status = 0;
  waitpid(pid_, &status, 0);
  running_ = false;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Trained train_on_threads(const std::string& job, const std::vector<std::string>& settings,
                         const DeviceFactory& make_device) {
  const Scratch scratch;
  PlannedJob planned({.job = job, .settings = settings});
  const proto::Job& settled = planned.file.job();
  RunFolder folder(scratch / "run", settled, planned.planning.plan);
  const auto cluster = start_threads({planned.planning.plan, planned.data, std::nullopt, make_device});
  const Team team = cluster->coordinator().await_team(settled.cluster().workers(), settled.cluster().servers(), 60);
  const Outcome outcome =
      cluster->coordinator().run({settled, planned.planning.plan, planned.initial_weights, folder, [](auto&) {}}, team);
  return read_run(scratch / "run", outcome.bytes_sent);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

Trained train_on_processes(const std::string& job, const std::vector<std::string>& settings,
                           std::optional<int> threads) {
  const Scratch scratch;
  std::vector<std::string> arguments{"train", job, "--processes", "--json", "--out", scratch / "run"};
  for (const std::string& setting : settings) arguments.insert(arguments.end(), {"--set", setting});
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
