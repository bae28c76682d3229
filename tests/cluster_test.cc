// Jobs on a lasting cluster, as its nodes come and go.
#include "tests/support/cluster.h"

#include <google/protobuf/json/json.h>

#include <csignal>

#include "common/job/job_file.h"

namespace weft::test {
namespace {

TEST_F(Cluster, AJobInEachFormTrainsAndIsFetchedWhole) {
  start();
  const proto::Job parsed = JobFile::read(job).job();
  std::string json;
  ASSERT_TRUE(google::protobuf::json::MessageToJsonString(parsed, &json).ok());
  int id = 0;
  for (const std::string& file :
       {job, scratch.write("data/a.pb", parsed.SerializeAsString()), scratch.write("data/a.json", json)}) {
    const Result result = ask({"submit", file, "--wait"});
    ASSERT_EQ(result.status, 0) << result.errors;
    EXPECT_EQ(result.output, fmt::format("{}\n", ++id));
    EXPECT_THAT(result.errors, HasSubstr("6/6  loss"));
    const std::string out = scratch / std::to_string(id);
    ASSERT_EQ(ask({"fetch", std::to_string(id), "--out", out}).status, 0);
    expect_single_node_model(out);
    EXPECT_EQ(std::distance(fs::directory_iterator(out), {}), 7);
    EXPECT_EQ(Weft({"train", job, "--resume", "--out", out, "--set", "steps: 7"}).wait(), 0);
  }
  EXPECT_THAT(ask({"logs", "1"}).output,
              testing::ContainsRegex("queued\n.*training for 6 steps.*Test accuracy.*done\n"));
  EXPECT_THAT(ask({"status"}).output, testing::ContainsRegex("3 +net +done +6/6"));
  EXPECT_EQ(ask({"health", "--node"}).status, 0);
  expect_refusal({"fetch", "1", "--out", scratch / "1"}, "already holds");
  expect_refusal({"logs", "9"}, "there is no job 9");
}

TEST_F(Cluster, TheDeepestNetAndANameThatIsNotUtf8CrossTheWire) {
  start();
  const auto nested = [](int depth) {
    std::string layer = "layer { tanh {} }";
    for (int i = 1; i < depth; ++i) layer = fmt::format("layer {{ sequential {{ {} }} }}", layer);
    return fmt::format(R"(name: "caf\351" net {{ layer {{ name: "act" sequential {{ {} }} }} }})", layer);
  };
  await_state(submit(nested(32)), "done");
  EXPECT_THAT(ask({"status"}).output, HasSubstr("caf\351"));
  expect_refusal({"submit", job, "--set", nested(33)}, "nested at most 32 deep");
}

TEST_F(Cluster, LargeWeightsGoUpAndComeBackExactly) {
  start();
  const std::string wide = in_source("bench/jobs/mlp.pbtxt");
  ASSERT_EQ(Weft({"train", wide, "--set", "steps: 1", "--out", scratch / "first"}).wait(), 0);
  ASSERT_EQ(ask({"submit", wide, "--set", "steps: 0", "--init", scratch / "first/model.safetensors", "--wait"}).status,
            0);
  ASSERT_EQ(ask({"fetch", "1", "--out", scratch / "back"}).status, 0);
  EXPECT_TRUE(read_file(scratch / "back/model.safetensors") == read_file(scratch / "first/model.safetensors"));
}

TEST_F(Cluster, TrainListensUntilItsNodesHaveJoinedAndThenDismissesThem) {
  Weft train({"train", job, "--workers", "2", "--servers", "1", "--threads", "1", "--listen", address, "--out",
              scratch / "run", "--secret-file", secret});
  address = await_listening(train);
  start_node("worker", data);
  ASSERT_TRUE(eventually([&] { return train.errors().contains("server 0 to join"); }));
  expect_refusal({"status"}, "that is a `weft train`");
  start_node("server", data);
  ASSERT_EQ(train.wait(), 0) << train.errors();
  for (Weft& node : nodes) EXPECT_EQ(node.wait(), 0) << node.errors();
  expect_single_node_model(scratch / "run");
}

TEST_F(Cluster, DifferentDataUnderOnePathIsRefusedByNameUntilItIsMended) {
  start();
  fs::copy(data, scratch / "stale");
  std::string inputs = read_file(data + "/inputs.npy");
  inputs[inputs.size() - 4] ^= 1;
  scratch.write("stale/inputs.npy", inputs);
  start_node("worker", scratch / "stale");
  await_members(4);
  const Result result = ask({"submit", job, "--wait"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.errors, testing::ContainsRegex(R"(worker 2 \(.*\) failed: its inputs.npy has other contents)"));
  scratch.write("stale/inputs.npy", read_file(data + "/inputs.npy"));
  EXPECT_EQ(ask({"submit", job, "--wait"}).status, 0);
}

TEST_F(Cluster, AWrongJobIsRefusedBeforeItIsQueued) {
  start();
  expect_refusal({"submit", job, "--set", "stpes: 1"}, "--set:1:1: Job has no field");
  expect_refusal({"submit", job, "--set", R"(net { layer { name: "fc2" dense { units: 2 } } })"},
                 "net.pbtxt:24:3: labels.npy: sample");
  expect_refusal({"submit", job, "--set", R"(data { test { npy { labels: "absent.npy" } } })"},
                 "absent.npy: No such file");
  expect_refusal({"submit", job, "--init", data + "/updaters.safetensors"}, "has no tensor");
  EXPECT_TRUE(status({}).at("jobs").empty());
}

TEST_F(Cluster, AJobThatFailsFailsAlone) {
  start();
  const std::string diverging = submit("updater { learning_rate: 1e30 sgd { weight_decay: 1 } }");
  const std::string huge =
      submit(R"(init { skip: ["fc1", "fc2"] } net { layer { name: "fc1" dense { units: 4000000000 } } })");
  EXPECT_EQ(ask({"submit", job, "--wait"}).status, 0);
  EXPECT_THAT(status({diverging}).at("error").get<std::string>(), HasSubstr("NaN or infinite"));
  EXPECT_THAT(status({huge}).at("error").get<std::string>(), HasSubstr("the job needs"));
  EXPECT_EQ(ask({"fetch", diverging, "--out", scratch / "failed"}).status, 1);
  EXPECT_TRUE(fs::exists(scratch / "failed/metrics.jsonl"));
}

TEST_F(Cluster, JobsCanBeCancelledAndOneThatLacksNodesLetsOthersPass) {
  start();
  const std::string waiting = submit("cluster { workers: 4 }");
  const std::string running = start_endless_job();
  EXPECT_EQ(status({waiting}).at("waiting_for"), "worker 2, worker 3");
  EXPECT_EQ(ask({"fetch", running, "--out", scratch / "early"}).status, 1);
  for (const std::string& id : {waiting, running}) {
    EXPECT_EQ(ask({"cancel", id}).status, 0);
    EXPECT_EQ(status({id}).at("state"), "cancelled");
  }
  EXPECT_EQ(ask({"submit", job, "--wait"}).status, 0);
}

TEST_F(Cluster, AJobGoesOnWithoutLostNodesAndTakesInNewOnes) {
  start();
  const std::string id = start_endless_job();
  auto node = nodes.begin();
  kill((node++)->pid(), SIGKILL);
  await_team(id, "broke", "worker 0 ?, server 0 ?");
  start_node("worker", data);
  await_team(id, "", "worker 0 ?, worker 1 ?, server 0 ?");
  kill(node->pid(), SIGSTOP);
  await_team(id, "was silent for 2 s", "worker 0 ?, server 0 ?");
  kill((node++)->pid(), SIGCONT);
  await_team(id, "", "worker 0 ?, worker 1 ?, server 0 ?");

  // One that is asked to stop leaves at a checkpoint, so no step is trained twice.
  const int step = status({id}).at("step");
  kill(node->pid(), SIGTERM);
  EXPECT_EQ(node->wait(), 0);
  await_team(id, "", "worker 0 ?, worker 1 ?");
  const std::string log = ask({"logs", id}).output;
  EXPECT_GE(std::stoi(log.substr(log.rfind("from step ") + 10)), step);
}

TEST_F(Cluster, ThePlannerMeasuresTheNodesOnceAndSaysWhatItChose) {
  start();
  for (const char* id : {"1", "2"}) {
    EXPECT_EQ(ask({"submit", job, "--wait", "--set", "cluster { auto_partition: true }"}).status, 0);
    EXPECT_THAT(ask({"logs", id}).output, HasSubstr("the predicted step is"));
    EXPECT_EQ(ask({"fetch", id, "--out", scratch / id}).status, 0);
    EXPECT_LT(update_error(read_weights(data + "/start.safetensors"), read_weights(data + "/smooth.safetensors"),
                           read_run(scratch / id).weights),
              kSmoothTolerance);
  }
  const std::string log = nodes.front().errors();
  EXPECT_NE(log.find("measuring"), std::string::npos);
  EXPECT_EQ(log.find("measuring"), log.rfind("measuring"));
}

TEST_F(Cluster, GroupsThatTakeTurnsGoOnWithoutALostOneAndTakeInANewOne) {
  start();
  for (const char* mode : {"asynchronous", "local_steps"}) {
    const std::string id = submit(fmt::format(
        "steps: 1000000000 updater {{ learning_rate: 0.01 }} checkpoint {{ every_steps: 64 }} cluster {{ {} {{}} }}",
        mode));
    ASSERT_TRUE(eventually([&] { return status({id}).at("step") > 500; }));
    nodes.pop_front();
    await_team(id, "recovering", "worker 0 ?, server 0 ?");
    start_node("worker", data);
    await_team(id, "from step", "worker 0 ?, worker 1 ?, server 0 ?");
    EXPECT_EQ(ask({"cancel", id}).status, 0);
  }
}

TEST_F(Cluster, AJobWaitsForAWorkerThatALayerNamesAndSaysWhy) {
  start();
  const std::string id = submit(R"(steps: 1000000000 net { layer { name: "fc1" workers: 1 } })");
  await_team(id, "", "worker 0 ?, worker 1 ?, server 0 ?");
  nodes.pop_front();
  EXPECT_TRUE(eventually([&] {
    return status({id})
        .value("waiting_for", "")
        .ends_with("names worker 1, but the cluster has 1 worker, numbered from 0");
  }));
  start_node("worker", data);
  EXPECT_TRUE(eventually([&] { return !status({id}).contains("waiting_for"); }));
  EXPECT_EQ(status({id}).at("state"), "running");
}

TEST_F(Cluster, ANewcomerWithOtherDataCannotEndARunningJob) {
  start();
  const std::string id = start_endless_job();
  fs::create_directory(scratch / "empty");
  start_node("worker", scratch / "empty");
  await_team(id, "trying without worker 2", "worker 0 ?, worker 1 ?, server 0 ?");
}

TEST_F(Cluster, AKilledCoordinatorComesBackWithItsQueueItsHistoryAndItsNodes) {
  start();
  ASSERT_EQ(ask({"submit", job, "--wait"}).status, 0);
  const std::string running = start_endless_job();
  const std::string queued = submit("cluster { workers: 2 servers: 1 }");
  Weft second({"coordinator", "--listen", "127.0.0.1:0", "--state", scratch / "state", "--secret-file", secret});
  EXPECT_EQ(second.wait(), 2);
  EXPECT_THAT(second.errors(), HasSubstr("another coordinator is using"));

  coordinator.reset();
  start_node("server", data);  // before there is a coordinator to join
  start_coordinator();
  await_members(4);
  EXPECT_TRUE(eventually([&] { return status({running}).at("step") > 0; }));
  EXPECT_EQ(ask({"cancel", running}).status, 0);
  await_state(queued, "done");
  for (const std::string& id : {std::string("1"), queued}) {
    ASSERT_EQ(ask({"fetch", id, "--out", scratch / id}).status, 0);
    expect_single_node_model(scratch / id);
  }
}

TEST_F(Cluster, AStateFolderOfFormatOneOpensAndALaterOneIsRefused) {
  fs::copy(in_source("tests/stored/state_1"), scratch / "state", fs::copy_options::recursive);
  start();
  await_state("2", "done");
  for (const char* id : {"1", "2"}) {
    ASSERT_EQ(ask({"fetch", id, "--out", scratch / id}).status, 0);
    const NamedValues start = read_weights(data + "/start.safetensors");
    EXPECT_LT(update_error(start, read_weights(data + "/smooth.safetensors"),
                           read_weights(scratch / id + "/model.safetensors")),
              kSmoothTolerance);
  }
  coordinator.reset();
  scratch.write("state/jobs/1/record.pbtxt", "format_version: 2 novelty: 1");
  Weft refusing({"coordinator", "--listen", address, "--state", scratch / "state", "--secret-file", secret});
  EXPECT_EQ(refusing.wait(), 2);
  EXPECT_THAT(refusing.errors(), HasSubstr("format version 2, from a later release"));
}

struct Footprint {
  int64_t resident_kilobytes, open_files, threads, mappings;

  explicit Footprint(int pid) {
    const auto entries = [&](const char* name) {
      return std::distance(fs::directory_iterator(fmt::format("/proc/{}/{}", pid, name)), {});
    };
    resident_kilobytes = kilobytes_of(pid, "RssAnon");
    open_files = entries("fd");
    threads = entries("task");
    mappings = std::ranges::count(read_file(fmt::format("/proc/{}/maps", pid)), '\n');
  }
};

TEST_F(Cluster, AHundredJobsLeaveNoNodeLarger) {
  start();
  const auto run_jobs = [&](int count) {
    for (int i = 0; i < count; ++i) {
      if (i % 10 == 3) submit("updater { learning_rate: 1e30 sgd { weight_decay: 1 } }");
      if (i % 10 == 6) ask({"cancel", start_endless_job()});
      if (i % 10 != 3 && i % 10 != 6) submit(fmt::format("seed: {}", i));
    }
    ASSERT_EQ(ask({"submit", job, "--wait"}).status, 0);
  };
  std::vector<int> processes{coordinator->pid()};
  for (const Weft& node : nodes) processes.push_back(node.pid());
  run_jobs(10);
  const std::vector<Footprint> before(processes.begin(), processes.end());
  run_jobs(100);
  for (size_t i = 0; i < processes.size(); ++i) {
    // Connections close a moment after their job ends.
    EXPECT_TRUE(eventually([&] { return Footprint(processes[i]).open_files <= before[i].open_files; })) << i;
    const Footprint after(processes[i]);
    std::cout << fmt::format("process {}: {} to {} kB, {} to {} files\n", i, before[i].resident_kilobytes,
                             after.resident_kilobytes, before[i].open_files, after.open_files);
    EXPECT_LE(after.threads, before[i].threads) << i;
    // The history and the heap's fragments move these a little; one leaked arena or socket a job would move them far.
    EXPECT_LT(after.resident_kilobytes, before[i].resident_kilobytes + 1024) << i;
    EXPECT_LT(after.mappings, before[i].mappings + 20) << i;
  }
}

}  // namespace
}  // namespace weft::test
