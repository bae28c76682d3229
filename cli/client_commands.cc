#include "cli/client_commands.h"

#include <absl/cleanup/cleanup.h>

#include <thread>

#include "cli/progress.h"
#include "cli/status_text.h"
#include "common/host.h"
#include "common/job/job_check.h"
#include "common/text.h"
#include "server/referee.h"
#include "server/run_folder.h"
#include "server/status_json.h"

namespace weft {
namespace {

using wire::JobRecord;

constexpr std::chrono::milliseconds kPollPeriod{100};
// Long enough for a coordinator to be restarted.
constexpr double kSecondsOfPatience = 120;

bool has_ended(const JobRecord& record) {
  return record.state() != JobRecord::QUEUED && record.state() != JobRecord::RUNNING;
}

wire::Reply status_of(Client& client, uint64_t id, double patience = Client::kUsualPatience) {
  wire::Request request;
  request.set_status(id);
  return client.ask(request, patience);
}

// Hands on a file of the job from `offset` to its present end, and returns that end.
int64_t read_from(Client& client, uint64_t id, const std::string& file, int64_t offset,
                  const std::function<void(const std::string&)>& take) {
  wire::Request request;
  request.mutable_read()->set_job(id);
  request.mutable_read()->set_file(file);
  for (;;) {
    request.mutable_read()->set_offset(offset);
    const wire::Reply reply = client.ask(request, kSecondsOfPatience);
    if (reply.data().empty()) return offset;
    take(reply.data());
    offset += std::ssize(reply.data());
  }
}

void throw_unless_done(const JobRecord& record) {
  if (record.state() == JobRecord::CANCELLED) throw RunError("job {} was cancelled", record.id());
  if (record.state() != JobRecord::FAILED) return;
  wire::Failure failure = record.failure();
  failure.set_message(fmt::format("job {}: {}", record.id(), failure.message()));
  throw_failure(failure);
}

// The shape of the job's data, if it can be known now.
std::optional<plan::DataShape> inspect_data(Client& client, const JobFile& file, bool has_workers) {
  const proto::Data& data = file.job().data();
  if (data.train().has_random() && (!data.has_test() || data.test().has_random())) {
    return file.locating_errors([&] { return read_job_data(file.job(), nullptr).shape; });
  }
  if (!has_workers) return std::nullopt;
  wire::Request request;
  *request.mutable_inspect() = file.job();
  constexpr double kSecondsToInspect = 30;
  const auto reply = file.locating_errors(
      [&] { return blaming(file.job(), "data", [&] { return client.try_ask(request, kSecondsToInspect); }); });
  return reply && reply->has_data_shape() ? std::optional(reply->data_shape()) : std::nullopt;
}

// Here and not on the coordinator, because only this side knows the job's lines and columns.
void check_before_queueing(Client& client, const JobOptions& options) {
  const wire::Reply cluster = status_of(client, 0);
  const auto workers = std::ranges::count(cluster.members(), plan::Node::WORKER,
                                          [](const auto& member) { return member.node().role(); });
  JobFile file = read_job(options);
  if (!file.job().cluster().has_workers()) {
    // With no worker yet, any that a layer names may still come.
    file.set(fmt::format("cluster {{ workers: {} }}", workers > 0 ? workers : kMaxNodesOfARole), "the cluster");
  }
  if (!file.job().cluster().has_servers()) {
    file.set(fmt::format("cluster {{ servers: {} }}", cluster.members_size() - workers), "the cluster");
  }
  const std::optional<plan::DataShape> data = inspect_data(client, file, workers > 0);
  if (!data) {
    fmt::println(stderr,
                 "No worker has looked at the data yet, so the net will be checked against it when the job starts.");
    return;
  }
  file.locating_errors([&] {
    if (workers == 0) return void(build_graph(file.job(), *data));
    check_job(file.job());
    const CheckedNet net(file.job(), *data);
    if (file.job().has_init()) const WeightsFile weights(file.job().init(), options.job.parent_path(), net.plan);
  });
}

void upload(Client& client, const std::filesystem::path& path, uint64_t token) {
  // Whatever a job names is sent to others, so it must at least be weights.
  read_safetensors(path);
  const Bytes file = map_file(path);
  wire::Request request;
  request.mutable_upload()->set_token(token);
  for (int64_t offset = 0; offset < std::ssize(file.view); offset += kFilePieceBytes) {
    request.mutable_upload()->set_offset(offset);
    request.mutable_upload()->set_data(file.text().substr(offset, kFilePieceBytes));
    client.ask(request, kSecondsOfPatience);
  }
}

JobRecord follow(Client& client, uint64_t id) {
  std::optional<Progress> progress;
  JobRecord last;
  for (;; std::this_thread::sleep_for(kPollPeriod)) {
    const JobRecord record = status_of(client, id, kSecondsOfPatience).jobs().at(0);
    if (!record.waiting_for().empty() && record.waiting_for() != last.waiting_for()) {
      fmt::println(stderr, "Job {} is waiting for {}", id, record.waiting_for());
    }
    if (record.step() > 0 && record.step() != last.step()) {
      if (!progress) progress.emplace(record.steps(), record.samples_per_step());
      progress->show(record.test(), record.standing());
      progress->show({record.step(), record.loss(), 0, record.step_seconds()});
    }
    last = record;
    if (has_ended(record)) return last;
  }
}

}  // namespace

void print_result(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw RunError("cannot write to standard output: {}", describe_errno(errno));
  }
}

void submit(Client& client, const JobOptions& options, bool wait, bool json) {
  const JobFile file = read_job(options);
  check_before_queueing(client, options);
  wire::Request request;
  request.mutable_submit()->set_token(random_token());
  *request.mutable_submit()->mutable_job() = file.job();
  if (file.job().has_init())
    upload(client, options.job.parent_path() / file.job().init().file(), request.submit().token());
  JobRecord record = client.ask(request).jobs().at(0);

  if (!json) print_result(fmt::format("{}\n", record.id()));
  if (wait) record = follow(client, record.id());
  if (json) print_result(dump(job_json(record)) + "\n");
  throw_unless_done(record);
  if (record.has_test()) fmt::println(stderr, "{}", describe(record.test()));
  if (record.has_standing()) fmt::println(stderr, "{}", describe(record.standing()));
}

void print_status(Client& client, uint64_t id, bool json) {
  const wire::Reply reply = status_of(client, id);
  if (id == 0) return print_result(json ? dump(cluster_json(reply)) + "\n" : describe_cluster(reply));
  print_result(json ? dump(job_json(reply.jobs().at(0))) + "\n" : describe_job(reply.jobs().at(0)));
}

void print_log(Client& client, uint64_t id, bool follow) {
  for (int64_t offset = 0;; std::this_thread::sleep_for(kPollPeriod)) {
    const bool ended =
        has_ended(status_of(client, id, offset > 0 ? kSecondsOfPatience : Client::kUsualPatience).jobs().at(0));
    offset = read_from(client, id, "", offset, print_result);
    if (ended || !follow) return;
  }
}

void cancel(Client& client, uint64_t id) {
  wire::Request request;
  request.set_cancel(id);
  for (;; std::this_thread::sleep_for(kPollPeriod)) {
    client.ask(request);
    const JobRecord record = status_of(client, id).jobs().at(0);
    if (has_ended(record)) return print_result(describe_job(record));
  }
}

void fetch(Client& client, uint64_t id, const std::filesystem::path& out) {
  const wire::Reply status = status_of(client, id);
  const JobRecord& record = status.jobs().at(0);
  if (!has_ended(record)) throw RunError("job {} has not ended yet; `weft logs {} --follow` waits for it", id, id);
  RunFolder::prepare(out);
  // Every file is whole before any takes its name, so that a fetch that breaks off can simply be repeated.
  std::map<std::string, OutputFile> files;
  const auto partial = [&](const std::string& name) { return out / (name + ".partial"); };
  const absl::Cleanup tidy = [&] {
    std::error_code gone_once_committed;
    for (const auto& [name, file] : files) std::filesystem::remove(partial(name), gone_once_committed);
  };
  for (const std::string& name : status.files()) {
    if (!RunFolder::is_own(name)) continue;
    std::filesystem::create_directories((out / name).parent_path());
    std::filesystem::remove(partial(name));
    OutputFile& file = files.try_emplace(name, partial(name)).first->second;
    read_from(client, id, name, 0, [&](const std::string& data) { file.append(data); });
  }
  for (auto& [name, file] : files) file.commit_as(out / name);
  if (record.state() != JobRecord::DONE) {
    throw RunError("job {} did not finish, and left {}: {}", id, count_of(std::ssize(files), "file"),
                   record.has_failure() ? record.failure().message() : "it was cancelled");
  }
  print_result(fmt::format("Saved {}\n", (out / RunFolder::kModel).string()));
}

void check_health(Client& client, bool as_node) {
  constexpr double kSecondsToAnswer = 3;
  const wire::Reply cluster = status_of(client, 0, kSecondsToAnswer);
  if (as_node &&
      !std::ranges::contains(cluster.members(), host_name(), [](const auto& member) { return member.host_name(); })) {
    throw RunError("the coordinator has no member on {}", host_name());
  }
}

}  // namespace weft
