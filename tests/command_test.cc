// The real program, as users run it.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "tests/support/training.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Command : public testing::Test {
 protected:
  Command() {
    scratch.write("x.npy", npy_bytes({4, 2}, {0, 1, 1, 0, 0, 2, 2, 0}));
    scratch.write("y.npy", npy_bytes({4}, {0, 1, 0, 1}));
  }

  std::vector<std::string> train_with(std::vector<std::string> options) const {
    options.insert(options.begin(), {"train", job, "--out", out});
    return options;
  }

  // One line, status 2, and no run begun.
  void expect_refusal(const std::vector<std::string>& options, const std::string& message) const {
    Weft weft(train_with(options));
    EXPECT_EQ(weft.wait(), 2);
    EXPECT_THAT(weft.errors(), HasSubstr(message));
    EXPECT_EQ(std::ranges::count(weft.errors(), '\n'), 1) << weft.errors();
    EXPECT_EQ(weft.output(), "");
    EXPECT_FALSE(fs::exists(out + "/metrics.jsonl"));
  }

  Scratch scratch;
  std::string out = scratch / "run";
  std::string job = scratch.write("tiny.pbtxt", R"(batch_size: 4 steps: 30
data { train { npy { inputs: "x.npy" labels: "y.npy" } } test { npy { inputs: "x.npy" labels: "y.npy" } } }
net { layer { name: "fc" dense { units: 2 } } layer { name: "loss" softmax_loss {} } }
updater { learning_rate: 1 sgd {} })");
};

TEST_F(Command, TrainLearnsAndLeavesARunThatCanBeRepeated) {
  Weft weft(train_with({"--workers", "2", "--servers", "1", "--set", "steps: 9", "--set", "steps: 20"}));
  ASSERT_EQ(weft.wait(), 0) << weft.errors();
  EXPECT_THAT(weft.output(), HasSubstr("Test accuracy 1.0000"));
  EXPECT_THAT(weft.errors(), testing::ContainsRegex("20/20  loss [0-9.]+  [0-9]+ samples/s  0:00 left"));
  EXPECT_THAT(read_file(out + "/plan.pbtxt"), HasSubstr("role: SERVER"));
  EXPECT_EQ(std::distance(fs::directory_iterator(out), {}), 7);

  Weft again(
      {"train", out + "/job.pbtxt", "--plan", out + "/plan.pbtxt", "--data", scratch / "", "--out", scratch / "again"});
  ASSERT_EQ(again.wait(), 0) << again.errors();
  EXPECT_EQ(read_file(scratch / "again/model.safetensors"), read_file(out + "/model.safetensors"));

  Weft reloaded({"train", job, "--init", out + "/model.safetensors", "--set", "steps: 0", "--out", scratch / "loaded"});
  ASSERT_EQ(reloaded.wait(), 0) << reloaded.errors();
  EXPECT_EQ(read_file(scratch / "loaded/model.safetensors"), read_file(out + "/model.safetensors"));
}

TEST_F(Command, PlanShowsPlacementConnectionsAndBytes) {
  Weft weft({"plan", job, "--set", "cluster { workers: 2 shares: [1, 1] micro_batches: 1 }", "--set",
             R"(net { layer { name: "fc" partition: INPUT } layer { name: "loss" partition: BATCH } })"});
  ASSERT_EQ(weft.wait(), 0) << weft.errors();
  EXPECT_THAT(weft.output(), testing::ContainsRegex(R"(fc +dense +\[4, 2\] +6 +INPUT 1\+1 on workers 0, 1)"));
  EXPECT_THAT(weft.output(), testing::ContainsRegex("This plan +[0-9.]+ ms.*\nPlain data parallelism +[0-9.]+ ms"));
  EXPECT_THAT(weft.output(), HasSubstr("Bridge x2, Slice x2, add x2: 64 B a step"));
}

TEST_F(Command, EveryShippedJobPlans) {
  // As their papers or makers count them.
  std::map<std::string, int64_t> published{{"alexnet", 61'100'840},
                                           {"vgg_a", 132'863'336},
                                           {"resnet18", 11'689'512},
                                           {"resnet50", 25'557'032},
                                           {"gpt2", 124'439'808}};
  scratch.write("input.txt", std::string(9999, 'w'));
  for (const std::string part : {"train", "t10k"}) {
    scratch.write(part + "-images-idx3-ubyte.gz",
                  std::string("\0\0\x08\3\0\0\0\2\0\0\0\x1C\0\0\0\x1C", 16) + std::string(1568, '\0'));
    scratch.write(part + "-labels-idx1-ubyte.gz", std::string("\0\0\x08\1\0\0\0\2\0\1", 10));
  }
  for (const char* folder : {"bench/jobs", "examples"}) {
    for (const auto& entry : fs::recursive_directory_iterator(in_source(folder))) {
      const fs::path& path = entry.path();
      if (path.extension() != ".pbtxt" || path.parent_path().filename() == "topologies") continue;
      Weft weft({"plan", path, "--json", "--data", scratch / ""});
      ASSERT_EQ(weft.wait(), 0) << weft.errors();
      const int64_t parameters = nlohmann::json::parse(weft.output()).at("parameters");
      if (const auto known = published.extract(path.stem())) {
        EXPECT_EQ(parameters, known.mapped()) << path;
      }
    }
  }
  EXPECT_THAT(published, testing::IsEmpty());
}

TEST_F(Command, AWrongJobIsRefused) {
  expect_refusal({"--set", "stpes: 3"}, R"(--set:1:1: Job has no field "stpes"; did you mean "steps"?)");
  expect_refusal({"--set", R"(net { layer { name: "fc" dense { units: 100000000000 } } })"}, "but the host ");
  job = scratch / "absent.pbtxt";
  expect_refusal({}, "absent.pbtxt: No such file");
}

TEST_F(Command, BadDataIsRefused) {
  scratch.write("y.npy", npy_bytes({4}, {0, 1, 2, 1}));
  expect_refusal({"--processes"},
                 R"(y.npy: sample 2 has the label 2, but the input of softmax_loss layer "loss" has 2)");
  scratch.write("y.npy", npy_bytes({4}, {0, 0.5, 1, 1}));
  expect_refusal({}, "sample 1 has the label 0.5");
  scratch.write("y.npy", npy_bytes({4}, {0, -2, 1, 1}));
  expect_refusal({}, "sample 1 has the label -2");
  scratch.write("y.npy", npy_bytes({3}, {0, 1, 1}));
  expect_refusal({}, "has labels for 3 samples");
  scratch.write("x.npy", npy_bytes({4, 2}, {0, 1, 1, 0, 0, NAN, 2, 0}));
  expect_refusal({}, "number 1 of sample 2 is NaN");
  scratch.write("x.npy", npy_bytes({4, 2}, {0, 1, 1}));
  expect_refusal({}, "x.npy is cut short");
  fs::remove(scratch / "x.npy");
  expect_refusal({}, fmt::format("tiny.pbtxt:2:22: cannot read {}: No such file", scratch / "x.npy"));
}

TEST_F(Command, AnUnwritableOutputFolderIsRefused) {
  out = scratch.write("file", "") + "/run";
  expect_refusal({}, "cannot make the output folder");
  out = "/proc/self";  // exists, and not even root can write there
  expect_refusal({}, "cannot write in the output folder /proc/self");
}

TEST_F(Command, NoRoomForTheModelIsFoundBeforeTraining) {
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{100'000, old.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  expect_refusal({"--set", R"(net { layer { name: "fc" dense { units: 100000 } } })"}, "model.safetensors.partial");
  setrlimit(RLIMIT_FSIZE, &old);
  EXPECT_TRUE(fs::is_empty(out));
}

TEST_F(Command, AnEarlierRunIsNeverOverwritten) {
  fs::create_directory(out);
  scratch.write("run/model.safetensors", "precious");
  expect_refusal({}, "already holds model.safetensors");
  EXPECT_EQ(read_file(out + "/model.safetensors"), "precious");
}

TEST_F(Command, ARunThatDivergesStopsAndSavesNoModel) {
  Weft weft(train_with({"--set", "steps: 1000000000 updater { learning_rate: 1e30 sgd { weight_decay: 1 } }"}));
  EXPECT_EQ(weft.wait(), 1);
  EXPECT_THAT(weft.errors(), HasSubstr("fc.bias is NaN or infinite at step 2"));
  EXPECT_FALSE(fs::exists(out + "/model.safetensors"));
}

// An endless run on two worker processes and a server.
class Failure : public Command {
 protected:
  void SetUp() override {
    ASSERT_TRUE(eventually([&] { return !read_file(out + "/metrics.jsonl").empty(); })) << weft.errors();
    children = weft.children();
    ASSERT_EQ(children.size(), 3);
  }

  // The run goes on, and when it is stopped it has the weights of one that nothing happened to.
  void expect_recovery(const std::string& message) {
    ASSERT_TRUE(eventually([&] {
      const std::string errors = weft.errors();
      return errors.contains(message) && errors.find("samples/s", errors.find("recovering")) != std::string::npos;
    })) << weft.errors();
    kill(weft.pid(), SIGINT);
    EXPECT_EQ(weft.wait(), 1);
    for (const auto& [name, pid] : children) EXPECT_FALSE(fs::exists(fmt::format("/proc/{}", pid))) << name;
    EXPECT_FALSE(fs::exists(out + "/model.safetensors.partial"));
    const std::string end = fmt::format("steps: {}", std::ranges::count(read_file(out + "/metrics.jsonl"), '\n'));
    EXPECT_LT(update_error(train_on_threads(job, {"steps: 0"}).weights, train_on_threads(job, {end}).weights,
                           train_on_threads(job, {end}, make_cpu_device, out).weights),
              kSmoothTolerance);
  }

  Weft weft{train_with({"--processes", "--set",
                        "steps: 1000000000 cluster { workers: 2 servers: 1 timeout_seconds: 2 auto_partition: false } "
                        "checkpoint { every_seconds: 0.05 }"})};
  std::map<std::string, int> children;
};

TEST_F(Failure, AKilledWorkerIsNamedAndTheRunGoesOn) {
  kill(children.at("worker 1"), SIGKILL);
  expect_recovery(fmt::format("worker 1 (process {}) was killed by signal 9", children.at("worker 1")));
}

TEST_F(Failure, AKilledServerIsNamedAndTheRunGoesOn) {
  kill(children.at("server 0"), SIGKILL);
  expect_recovery(fmt::format("server 0 (process {}) was killed by signal 9", children.at("server 0")));
}

TEST_F(Failure, AFrozenWorkerIsNamedAndTheRunGoesOn) {
  kill(children.at("worker 0"), SIGSTOP);
  expect_recovery("worker 0 was silent for 2 s");
}

TEST_F(Failure, ChildrenDieWithAKilledParent) {
  kill(weft.pid(), SIGKILL);
  weft.wait();
  for (const auto& [name, pid] : children) {
    // A dead process has no command line, even before it is reaped.
    const std::string command_line = fmt::format("/proc/{}/cmdline", pid);
    EXPECT_TRUE(eventually([&] { return read_file(command_line).empty(); })) << name;
  }
}

}  // namespace
}  // namespace weft::test
