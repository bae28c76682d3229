// One worker matches PyTorch, and every cluster matches one worker.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>
#include <regex>

#include "tests/support/devices.h"
#include "tests/support/random_job.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

std::string reference_job() { return in_source("tests/reference/net.pbtxt"); }
NamedValues reference_file(const std::string& name) {
  return read_weights(in_source("tests/reference/" + name + ".safetensors"));
}
std::string cluster(int workers, int servers) {
  return fmt::format("cluster {{ workers: {} servers: {} }}", workers, servers);
}

void expect_pytorchs_run(const Trained& run, const std::string& name, double tolerance) {
  const NamedValues expected = reference_file(name);
  EXPECT_LT(update_error(reference_file("start"), expected, run.weights), tolerance);
  ASSERT_EQ(run.metrics.size(), 7);
  for (size_t step = 0; step < 6; ++step) {
    EXPECT_EQ(run.metrics[step].at("step"), step + 1);
    EXPECT_NEAR(run.metrics[step].at("loss"), expected.at("losses")[step], 1e-5);
  }
  EXPECT_NEAR(run.metrics[6].at("loss"), expected.at("test")[0], 1e-5);
  EXPECT_NEAR(run.metrics[6].at("accuracy"), expected.at("test")[1], 1e-6);
  EXPECT_EQ(run.metrics[6].at("samples"), 23);
}

TEST(PyTorch, OneWorkerMatchesItAndSendsNothing) {
  const Trained run = train_on_threads(reference_job(), {});
  expect_pytorchs_run(run, "smooth", kSmoothTolerance);
  EXPECT_EQ(std::reduce(run.bytes_sent.begin(), run.bytes_sent.end()), run.sent(Traffic::kStoredWeight));
}

TEST(PyTorch, ReluMaxPoolAndMomentumMatchItOnEveryDevice) {
  const std::string kinked = R"(net { layer { name: "act" relu {} }
                                      layer { name: "pool" max_pool { kernel: 3 stride: 2 pad: 1 } } }
                                updater { learning_rate: 0.2 sgd { momentum: 0.9 } })";
  for (const auto device : {make_test_device, make_remote_device}) {
    expect_pytorchs_run(train_on_threads(reference_job(), {kinked}, device), "kinked", kKinkedTolerance);
    expect_pytorchs_run(train_on_threads(reference_job(), {kinked, cluster(3, 1)}, device), "kinked", kKinkedTolerance);
  }
}

class Clusters : public testing::TestWithParam<std::tuple<int, int, bool, const char*>> {
 protected:
  static Trained train(const std::string& job, const std::vector<std::string>& settings) {
    return std::get<2>(GetParam()) ? train_on_processes(job, settings) : train_on_threads(job, settings);
  }

  const int workers = std::get<0>(GetParam());
  const int servers = std::get<1>(GetParam());
  const std::string partition = std::get<3>(GetParam());
};

std::string cluster_name(const testing::TestParamInfo<Clusters::ParamType>& test) {
  const auto [workers, servers, processes, partition] = test.param;
  return fmt::format("{}Workers{}Servers{}{}", workers, servers, processes ? "Processes" : "Threads", partition);
}

INSTANTIATE_TEST_SUITE_P(Of, Clusters,
                         testing::Combine(testing::Values(1, 2, 3), testing::Values(0, 1, 2), testing::Bool(),
                                          testing::Values("BATCH", "OUTPUT", "INPUT")),
                         cluster_name);

TEST_P(Clusters, MatchOneWorkerAndPyTorch) {
  const std::string layers = fmt::format(R"(net {{ layer {{ name: "conv1" partition: {0} }}
      layer {{ name: "blocks" partition: {0} }} layer {{ name: "fc1" partition: {0} }}
      layer {{ name: "fc2" partition: {0} }} }})",
                                         partition);
  const Trained run = train(reference_job(), {cluster(workers, servers), layers});
  EXPECT_LT(update_error(reference_file("start"), train_on_threads(reference_job(), {}).weights, run.weights),
            kSmoothTolerance);
  expect_pytorchs_run(run, "smooth", kSmoothTolerance);
}

// Every size divides by 1, 2 and 3 into whole cache lines, so that the expected bytes are plain formulas.
TEST_P(Clusters, CarryExactlyTheBytesThatThePartitionCallsFor) {
  constexpr uint64_t kSteps = 3;
  constexpr uint64_t kBatch = 12;
  constexpr uint64_t kWidth = 96;
  const Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", fmt::format(R"(batch_size: 12 steps: 3
      data {{ train {{ random {{ shape: [96] classes: 96 }} }} }}
      net {{ layer {{ dense {{ units: 96 }} partition: {0} }} layer {{ tanh {{}} }}
             layer {{ dense {{ units: 96 }} partition: {0} }} layer {{ softmax_loss {{}} }} }}
      updater {{ learning_rate: 1 sgd {{}} }})",
                                                                 partition));
  const Trained run = train(job, {cluster(workers, servers)});
  EXPECT_LT(update_error(train_on_threads(job, {"steps: 0"}).weights, train_on_threads(job, {}).weights, run.weights),
            kSmoothTolerance);

  // Gathering a tensor on every worker, or summing one, moves it workers - 1 times. Cutting it along another dimension
  // moves all but each worker's own corner. The loss takes its classes where they are.
  const uint64_t gather = kBatch * kWidth * sizeof(float) * (workers - 1);
  const uint64_t recut = gather / workers;
  const std::map<std::string, uint64_t> bridged{{"BATCH", 0}, {"OUTPUT", gather}, {"INPUT", 2 * gather + recut}};
  EXPECT_EQ(run.sent(Traffic::kActivation), kSteps * bridged.at(partition));
  EXPECT_EQ(run.sent(Traffic::kActivationGradient), kSteps * bridged.at(partition));

  // Each user of a weight exchanges it with its owner, unless it is the owner. The starting values travel too.
  const uint64_t model = 2 * (kWidth + 1) * kWidth * sizeof(float);
  const uint64_t remote_users = (partition == "BATCH" ? workers : 1) - (servers == 0 ? 1 : 0);
  EXPECT_EQ(run.sent(Traffic::kWeightGradient), kSteps * remote_users * model);
  EXPECT_EQ(run.sent(Traffic::kWeight), (kSteps + 1) * remote_users * model);
}

TEST(SameAnswer, UnequalAndEmptySharesMatch) {
  for (const char* shares : {"5, 5", "7, 3", "10, 0", "0, 1"}) {
    SCOPED_TRACE(shares);
    expect_pytorchs_run(
        train_on_threads(reference_job(), {fmt::format("cluster {{ workers: 2 shares: [{}] }}", shares)}), "smooth",
        kSmoothTolerance);
  }
}

TEST(SameAnswer, MoreWorkersThanSamplesMatch) {
  expect_pytorchs_run(train_on_threads(reference_job(), {cluster(13, 0)}), "smooth", kSmoothTolerance);
}

TEST(SameAnswer, OnePlanRepeatsBitForBitOnThreadsAndProcesses) {
  const std::vector<std::string> settings{cluster(3, 2),
                                          "data { shuffle: true } updater { learning_rate: 0.01 adamw {} }"};
  const Trained first = train_on_threads(reference_job(), settings);
  EXPECT_EQ(train_on_threads(reference_job(), settings).weights, first.weights);
  EXPECT_EQ(train_on_processes(reference_job(), settings).weights, first.weights);
}

TEST(SameAnswer, AModelOfManyChunksMatchesUnderEachOwnership) {
  const Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", R"(batch_size: 9 steps: 3
      data { train { random { shape: [1001] classes: 5 } } }
      net { layer { name: "a" dense { units: 777 } } layer { tanh {} } layer { dense { units: 5 } }
            layer { softmax_loss {} } }
      updater { learning_rate: 0.2 sgd { momentum: 0.5 } })");
  const NamedValues start = train_on_threads(job, {"steps: 0"}).weights;
  const NamedValues reference = train_on_threads(job, {}).weights;
  const std::string by_input = R"(net { layer { name: "a" partition: INPUT } })";
  for (const auto& settings : {std::vector{cluster(3, 0)}, {cluster(2, 2)}, {cluster(2, 2), by_input}}) {
    EXPECT_LT(update_error(start, reference, train_on_processes(job, settings).weights), kSmoothTolerance);
  }
}

TEST(SameAnswer, ProductsThatAreCutAroundBridgesMatchInEveryCacheMode) {
  struct Counting : WrappedDevice {
    Counting(const DeviceSettings& settings, std::atomic<int>& count) : WrappedDevice(settings), cut(count) {}
    Kernel compile(const Operation& operation) override {
      const auto* product = std::get_if<op::Matmul>(&operation);
      if (product != nullptr && product->b.count() == 1280 * 1300 && product->a.size(0) < 96) ++cut;
      return WrappedDevice::compile(operation);
    }
    std::atomic<int>& cut;
  };
  const Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", R"(batch_size: 96 steps: 2
      data { train { random { shape: [5] classes: 3 } } }
      net { layer { name: "a" dense { units: 3840 } } layer { tanh {} } layer { name: "b" dense { units: 1300 } }
            layer { tanh {} } layer { dense { units: 3 } } layer { softmax_loss {} } }
      updater { learning_rate: 0.2 sgd {} })");
  const std::string halves =
      R"(cluster { workers: 3 } net { layer { name: "a" partition: OUTPUT } layer { name: "b" partition: INPUT } })";
  std::atomic<int> cut = 0;
  const NamedValues weights = train_on_threads(job, {halves}, [&](const DeviceSettings& settings) {
                                return std::make_unique<Counting>(settings, cut);
                              }).weights;
  // The middle worker's own rows lie between the others'.
  EXPECT_EQ(cut, 2 * (2 + 3 + 2));
  EXPECT_LT(update_error(train_on_threads(job, {"steps: 0"}).weights, train_on_threads(job, {}).weights, weights),
            kSmoothTolerance);
  EXPECT_EQ(train_on_threads(job, {halves, "cache: NONE"}, make_cpu_device).weights, weights);
}

TEST(SameAnswer, AHybridOfEveryPartitionMatchesOneWorker) {
  const Scratch scratch;
  const std::string job = in_source("tests/reference/hybrid.pbtxt");
  const std::string plain = scratch.write(
      "plain.pbtxt", std::regex_replace(read_file(job), std::regex(R"(workers: \[.*?\]|cluster \{.*)"), ""));
  EXPECT_LT(update_error(train_on_threads(plain, {"steps: 0"}).weights, train_on_threads(plain, {}).weights,
                         train_on_processes(job, {}).weights),
            kKinkedTolerance);
}

// The comparison must be able to fail.
TEST(SameAnswer, DoublingAnyOneWorkersShareIsCaught) {
  struct Doubling : WrappedDevice {
    Doubling(const DeviceSettings& settings, int doubled) : WrappedDevice(settings), worker(doubled) {}
    Kernel compile(const Operation& operation) override {
      Operation changed = operation;
      if (auto* update = std::get_if<op::Update>(&changed)) update->shares.push_back(update->shares.at(worker));
      return WrappedDevice::compile(changed);
    }
    int worker;
  };
  for (int worker = 0; worker < 3; ++worker) {
    const Trained run = train_on_threads(reference_job(), {cluster(3, 1)}, [&](const DeviceSettings& settings) {
      return std::make_unique<Doubling>(settings, worker);
    });
    EXPECT_GT(update_error(reference_file("start"), reference_file("smooth"), run.weights), kKinkedTolerance);
  }
}

TEST(SameAnswer, RandomNetsPartitionsPlacementsAndTopologiesMatchOneWorker) {
  const Scratch scratch;
  for (unsigned seed = 0; seed < 120; ++seed) {
    const RandomJob job(seed);
    SCOPED_TRACE(job.partitioned());
    const std::string plain = scratch.write("plain.pbtxt", job.plain());
    const Trained run = train_on_threads(scratch.write("partitioned.pbtxt", job.partitioned()), {},
                                         seed % 3 == 0 ? Devices(make_remote_device) : Devices());
    ASSERT_LT(
        update_error(train_on_threads(plain, {"steps: 0"}).weights, train_on_threads(plain, {}).weights, run.weights),
        kSmoothTolerance);
  }
}

}  // namespace
}  // namespace weft::test
