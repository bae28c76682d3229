// Checkpoints and --resume.

#include <absl/strings/escaping.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "common/error.h"
#include "common/storage/file.h"
#include "server/checkpoints.h"
#include "tests/support/devices.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

// It has all that a checkpoint must hold: updater state, statistics, carried state, a table that goes by row, a shared
// weight, a frozen one, dropout, a schedule, a shuffled order and a short last batch.
class Resuming : public testing::Test {
 protected:
  Resuming() { fs::copy(in_source("tests/stored/run_1"), scratch / "stored", fs::copy_options::recursive); }

  Trained train(const Words& settings, const std::string& folder = "") const {
    return train_on_threads(job, settings, make_cpu_device, folder);
  }

  std::vector<fs::path> checkpoints() const { return Checkpoints::files_in(out + "/checkpoints"); }

  // Leaves what a run that was killed soon after that step's checkpoint would have left.
  void copy_as_if_killed(const std::string& from, int step) const {
    fs::remove_all(out);
    fs::copy(from, out, fs::copy_options::recursive);
    fs::rename(out + "/model.safetensors", out + "/model.safetensors.partial");
    for (const fs::path& path : checkpoints()) {
      if (std::stoi(path.filename()) > step) fs::rename(path, out + "/checkpoints/next.partial");
    }
    std::ofstream(out + "/metrics.jsonl", std::ios::app) << R"({"split": "train", "step": 1)";
  }

  static void expect_same_run(Trained actual, Trained expected) {
    for (Trained* run : {&actual, &expected}) {
      for (nlohmann::json& line : run->metrics) line.erase("step_ms");
    }
    EXPECT_EQ(actual.weights, expected.weights);
    EXPECT_EQ(actual.metrics, expected.metrics);
  }

  Words command(Words options) const {
    options.insert(options.begin(), {"train", job, "--out", out});
    return options;
  }

  void await_checkpoint(const Weft& weft) const {
    ASSERT_TRUE(eventually([&] { return !checkpoints().empty(); })) << weft.errors();
  }

  Scratch scratch;
  const std::string job = scratch / "stored/job.pbtxt";
  const std::string out = scratch / "run";
  const std::string keep_all = "checkpoint { every_steps: 1 keep: 100 }";
};

TEST_F(Resuming, FromEveryStepEndsBitForBitWithEachMetricOnce) {
  for (
      const char* variant :
      {"", "cluster { workers: 3 servers: 2 }",
       R"(data { shuffle: false } net { layer { name: "lstm" lstm { carry_state: true } } } cluster { workers: 2 })"}) {
    const std::string whole = scratch / "whole";
    fs::remove_all(whole);
    const Trained unbroken = train({variant, keep_all}, whole);
    ASSERT_EQ(unbroken.metrics.size(), 10);
    for (int step = 0; step < 9; ++step) {
      SCOPED_TRACE(fmt::format("{} from step {}", variant, step));
      copy_as_if_killed(whole, step);
      expect_same_run(train({variant}, out), unbroken);
    }
  }
}

TEST_F(Resuming, EveryUpdatersStateIsSavedFromServersAndFromAnotherDevice) {
  for (const char* rule : {"sgd { momentum: 0.9 }", "adagrad {}", "rmsprop { momentum: 0.5 }", "adadelta {}", "adam {}",
                           "adamw {}", "adamax {}"}) {
    SCOPED_TRACE(rule);
    const std::string settings = fmt::format("updater {{ {} }} cluster {{ servers: 2 }}", rule);
    fs::remove_all(out);
    train_on_threads(job, {settings, "steps: 4"}, make_remote_device, out);
    EXPECT_EQ(train_on_threads(job, {settings}, make_remote_device, out).weights,
              train_on_threads(job, {settings}, make_remote_device).weights);
  }
}

TEST_F(Resuming, OnAnotherClusterMatches) {
  const std::string plain = R"(updater { learning_rate: 0.5 sgd { momentum: 0.5 } } data { shuffle: false }
      net { layer { name: "ice" frozen: false } layer { name: "lstm" lstm { carry_state: true } } layer { name: "norm" batch_norm { group_size: 1 } } })";
  train({plain, "steps: 2 cluster { workers: 4 servers: 2 }"}, out);
  train(
      {plain,
       R"(steps: 5 cluster { workers: 3 servers: 1 micro_batches: 2 } net { layer { name: "lstm" workers: [2, 1] } })"},
      out);
  EXPECT_LT(update_error(train({plain, "steps: 0"}).weights, train({plain}).weights,
                         train({plain, "cache: NONE"}, out).weights),
            kSmoothTolerance);
}

TEST_F(Resuming, AnotherModelOrOtherDataIsRefusedByName) {
  train({"steps: 4"}, out);
  const std::string metrics = read_file(out + "/metrics.jsonl");
  const auto refuses = [&](const std::string& setting, const char* why) {
    EXPECT_THAT([&] { train({setting}, out); }, ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refuses(R"(net { layer { name: "norm" batch_norm { momentum: 0.5 } } })", "batch_norm.momentum");
  refuses("seed: 8", "seed: 7 -> 8");
  refuses("steps: 3", "is at step 4, past this job's end at step 3");
  const std::string text = read_file(scratch / "stored/text.txt");
  scratch.write("stored/moved.txt", text);
  scratch.write("stored/text.txt", "?" + text.substr(1));
  refuses("", "text.txt has other contents");
  EXPECT_EQ(read_file(out + "/metrics.jsonl"), metrics);
  EXPECT_NO_THROW(train({R"(data { train { text { path: "moved.txt" } } })"}, out));
}

TEST_F(Resuming, AFlippedByteOrACutFallsBackOnTheCheckpointBeforeAndSaysSo) {
  const Trained unbroken = train({keep_all}, scratch / "whole");
  copy_as_if_killed(scratch / "whole", 7);
  const std::vector<fs::path> files = checkpoints();
  for (const size_t i : {0, 1}) {
    std::string bytes = read_file(files[i]);
    bytes[i == 0 ? bytes.size() - 9 : 30] ^= 1;
    replace_file(files[i], bytes);
  }
  fs::resize_file(files[2], 100);
  Weft weft(command({"--resume"}));
  ASSERT_EQ(weft.wait(), 0) << weft.errors();
  for (const size_t i : {0, 1, 2})
    EXPECT_THAT(weft.errors(), HasSubstr(files[i].string() + " does not match its checksum"));
  EXPECT_THAT(weft.errors(), HasSubstr("from step 4 to 9"));
  expect_same_run(read_run(out), unbroken);
  EXPECT_EQ(checkpoints().size(), 2);
}

TEST_F(Resuming, AFinishedRunIsLeftAloneWithOrWithoutItsCheckpoints) {
  ASSERT_EQ(Weft(command({"--resume"})).wait(), 0);
  const auto written = fs::last_write_time(out + "/model.safetensors");
  EXPECT_EQ(Weft(command({})).wait(), 2);
  EXPECT_EQ(Weft(command({"--resume"})).wait(), 0);
  EXPECT_EQ(train({"steps: 0", fmt::format(R"(init {{ file: "{}" }})", checkpoints().at(0).string())}).weights,
            read_run(out).weights);
  fs::remove_all(out + "/checkpoints");
  EXPECT_EQ(Weft(command({"--resume"})).wait(), 0);
  EXPECT_EQ(Weft(command({"--resume", "--set", "epochs: 4"})).wait(), 2);
  EXPECT_EQ(fs::last_write_time(out + "/model.safetensors"), written);
}

TEST_F(Resuming, ASignalSavesAndExitsAndTwoRunsNeverShareAFolder) {
  const std::string endless = "steps: 1000000000 cluster { workers: 2 auto_partition: false }";
  size_t saved = 0;
  for (const int signal : {SIGINT, SIGTERM}) {
    Weft weft(command({"--resume", "--processes", "--set", endless}));
    ASSERT_TRUE(eventually(
        [&] { return std::cmp_greater(std::ranges::count(read_file(out + "/metrics.jsonl"), '\n'), saved); }));
    Weft second(command({"--resume", "--set", endless}));
    EXPECT_EQ(second.wait(), 2);
    EXPECT_THAT(second.errors(), HasSubstr("another run is writing"));
    kill(weft.pid(), signal);
    EXPECT_EQ(weft.wait(), 1);
    saved = std::ranges::count(read_file(out + "/metrics.jsonl"), '\n');
    EXPECT_THAT(weft.errors(), HasSubstr(fmt::format("interrupted; step {} is saved", saved)));
  }
  const std::string end = fmt::format("steps: {}", saved + 3);
  expect_same_run(train({endless, end}, out), train({endless, end}));
}

TEST_F(Resuming, KillsAtAnyMomentOfSavingLoseNothing) {
  const std::string settings = "steps: 400 checkpoint { every_steps: 1 }";
  for (int round = 0; round < 25; ++round) {
    const Weft weft(command({"--resume", "--set", settings}));
    ASSERT_TRUE(eventually([&] { return !weft.errors().empty(); }));
    if (round == 5) await_checkpoint(weft);
    std::this_thread::sleep_for(std::chrono::microseconds(round * 1700));
    EXPECT_THAT(weft.errors(), testing::Not(HasSubstr("checksum")));
  }
  EXPECT_FALSE(checkpoints().empty());
  expect_same_run(train({"steps: 400"}, out), train({"steps: 400"}));
}

TEST_F(Resuming, AFullDiskLeavesTheLastCheckpointWhole) {
  train({"steps: 4"}, out);
  const std::vector<fs::path> before = checkpoints();
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{fs::file_size(before.at(0)) - 100, old.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  Weft weft(command({"--resume", "--set", keep_all}));
  setrlimit(RLIMIT_FSIZE, &old);
  EXPECT_EQ(weft.wait(), 0);
  EXPECT_THAT(weft.errors(), HasSubstr("step 5 is not saved: cannot write"));
  EXPECT_EQ(checkpoints(), before);
  EXPECT_EQ(read_run(out).weights, train({}).weights);
  EXPECT_EQ(train({}, out).weights, train({}).weights);
}

TEST_F(Resuming, ADivergingRunNamesStepAndLayerAndLeavesItsLastGoodCheckpoint) {
  for (const char* cluster : {"", "cluster { workers: 2 servers: 1 }"}) {
    fs::remove_all(out);
    const std::string wild = "steps: 999 updater { learning_rate: 1000 sgd { weight_decay: 1 } }";
    EXPECT_THAT([&] { train({wild, keep_all, cluster}, out); },
                ThrowsMessage<RunError>(testing::ContainsRegex(
                    R"((the loss "\w+"|of [a-z_]+\.\w+) is NaN or infinite at step [0-9]+.*is saved)")));
    for (const fs::path& path : checkpoints()) {
      for (const auto& [name, values] : read_weights(path)) EXPECT_TRUE(all_finite(values)) << name;
    }
    EXPECT_FALSE(fs::exists(out + "/model.safetensors"));
  }
}

TEST_F(Resuming, AStoredRunOfFormatOneGoesOnAndALaterOneIsRefused) {
  const std::string stored = scratch / "stored";
  const NamedValues saved = read_weights(stored + "/model.safetensors");
  EXPECT_LT(std::abs(train({}, stored).metrics.back().at("loss").get<double>() -
                     train({}).metrics.back().at("loss").get<double>()),
            1e-4);
  EXPECT_NE(read_weights(stored + "/model.safetensors"), saved);

  stored::Checkpoint record;
  record.set_format_version(2);
  SafetensorsWriter(scratch / "later", {}, {{"weft_checkpoint", absl::Base64Escape(record.SerializeAsString())}})
      .commit();
  EXPECT_THAT([&] { read_checkpoint_record(scratch / "later"); },
              ThrowsMessage<InputError>(HasSubstr("from a later release")));
}

// The table has 2.2 GB. Each node holds one copy of it, and the coordinator none.
TEST_F(Resuming, ATensorOverTwoGibibytesCrossesTheWireSavesAndLoadsThroughAFixedBuffer) {
  scratch.write("ids.npy", npy_bytes({2, 1}, {0, 4'299'999}));
  scratch.write("labels.npy", npy_bytes({2}, {0, 1}));
  const std::string large =
      scratch.write("large.pbtxt", R"(batch_size: 2 updater { learning_rate: 1 sgd {} } checkpoint { keep: 1 }
      data { train { npy { inputs: "ids.npy" labels: "labels.npy" } } }
      net { layer { name: "table" embedding { units: 128 } weight { init { constant { value: 1 } } } }
            layer { flatten {} } layer { softmax_loss {} } })");
  const auto run = [&](const Words& options) {
    Words words{"train", large, "--processes"};
    words.append_range(options);
    Weft weft(words);
    int64_t peak = 0;
    while (const int64_t now = kilobytes_of(weft.pid(), "VmHWM")) {
      peak = now;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    EXPECT_EQ(weft.wait(), 0) << weft.errors();
    EXPECT_THAT(peak, testing::AllOf(testing::Gt(0), testing::Lt(150'000)));
  };
  run({"--set", "steps: 1", "--out", out});
  fs::remove(out + "/model.safetensors");
  run({"--set", "steps: 1", "--out", out, "--resume"});
  const Array table = read_safetensors(out + "/model.safetensors").at("table.weight");
  ASSERT_GT(table.bytes.view.size(), size_t{1} << 31U);
  std::vector<float> row(3);
  table.read(int64_t{4'299'999} * 128 - 1, row);
  EXPECT_THAT(row, testing::Pointwise(testing::FloatEq(), {1.0, 1 - 1.0 / 256, 1.5 - 1.0 / 256}));
}

}  // namespace
}  // namespace weft::test
