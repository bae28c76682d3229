// Groups, pipelines, and the modes that trade exactness for speed.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <numeric>

#include "server/checkpoints.h"
#include "tests/support/devices.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

class Topologies : public testing::Test {
 protected:
  Trained train(const Words& settings, const DeviceFactory& device = make_cpu_device) const {
    return train_on_threads(job, settings, device);
  }

  double error_between(const Trained& reference, const Trained& run) const {
    return update_error(train({"steps: 0"}).weights, reference.weights, run.weights);
  }

  static uint64_t weight_bytes(const Trained& run) {
    return run.sent(Traffic::kWeight) + run.sent(Traffic::kWeightGradient);
  }

  // Three stages, of which the second has no weights; one edge skips it, and one weight is in the first and the last.
  static constexpr const char* kStages = R"(net { layer { name: "a" workers: 0 } layer { name: "bent" workers: 1 }
      layer { name: "b" workers: 2 } layer { name: "sum" workers: 2 } layer { name: "out" workers: 2 } })";
  static constexpr const char* kCut = R"(net { layer { name: "out" partition: OUTPUT } })";

  Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", R"(batch_size: 8 steps: 12
      data { train { random { shape: 33 classes: 7 samples: 96 } } test { random { shape: 33 classes: 7 samples: 101 } } shuffle: false }
      net { layer { name: "a" dense { units: 33 } weight { share: "tied" } } layer { name: "bent" tanh {} }
            layer { name: "b" dense { units: 33 } weight { share: "tied" } } layer { name: "sum" add {} input: ["a", "b"] }
            layer { name: "out" dense { units: 7 } } layer { name: "loss" softmax_loss {} } }
      updater { learning_rate: 0.1 sgd {} })");
};

TEST_F(Topologies, StagesMicroBatchesAndReplicasMatchWithAShortBatchAScheduleAndClipping) {
  const std::string hard = "batch_size: 29 updater { clip_norm: 0.3 schedule { warmup_steps: 3 cosine {} } }";
  const Trained reference = train({hard});
  EXPECT_GT(error_between(reference, train({hard, "updater { clip_norm: 100 }"})), 0.1);
  for (const int groups : {1, 2}) {
    for (const int micro_batches : {1, 3, 8}) {
      const std::string cluster = fmt::format("cluster {{ workers: {} groups: {} micro_batches: {} servers: {} }}",
                                              3 * groups, groups, micro_batches, micro_batches % 3);
      EXPECT_LT(error_between(reference, train({hard, kStages, cluster})), kSmoothTolerance) << cluster;
    }
  }
}

TEST_F(Topologies, BatchNormSpansSynchronousGroups) {
  const std::string norm =
      R"(net { layer { name: "bent" batch_norm {} partition: OUTPUT } layer { name: "a" dense { use_bias: false } } })";
  EXPECT_LT(update_error(train({norm, "steps: 0"}).weights, train({norm}).weights,
                         train({norm, "cluster { workers: 6 groups: 3 }"}).weights),
            kSmoothTolerance);
}

TEST_F(Topologies, EveryTestSampleCountsOnce) {
  const nlohmann::json expected = train({"steps: 0"}).metrics.back();
  for (const int workers : {1, 2, 3, 7}) {
    const std::string cluster = fmt::format("steps: 0 cluster {{ workers: {} }}", workers);
    const nlohmann::json test = train({cluster}).metrics.back();
    EXPECT_EQ(test.at("samples"), 101);
    EXPECT_EQ(test.at("confusion"), expected.at("confusion"));
    EXPECT_EQ(train({cluster, "data { test { random { samples: 2 } } }"}).metrics.back().at("samples"), 2);
  }
}

TEST_F(Topologies, ALossCutByClassMatchesInEveryMetricAndSendsNoScores) {
  for (
      const char* variant :
      {"",
       R"(net { layer { name: "loss" softmax_loss { label_smoothing: 0.2 class_weights: [1, 2, 3, 0, 1, 2, 1] } } })",
       R"(net { layer { name: "loss" nll_loss { label_smoothing: 0.1 } } } updater { learning_rate: 0.01 })",
       R"(net { layer { name: "out" dense { units: 2 } } } data { train { random { classes: 2 } } test { random { classes: 2 } } })"}) {
    SCOPED_TRACE(variant);
    const Trained reference = train({variant});
    const Trained run = train({variant, kCut, "cluster { workers: 3 micro_batches: 2 }"}, make_remote_device);
    EXPECT_LT(update_error(train({variant, "steps: 0"}).weights, reference.weights, run.weights), kSmoothTolerance);
    for (const auto& [name, value] : reference.metrics.back().items()) {
      const nlohmann::json& actual = run.metrics.back().at(name);
      if (value.is_number_float())
        EXPECT_NEAR(actual, value, 1e-3) << name;
      else
        EXPECT_EQ(actual, value) << name;
    }
  }
  const auto bridged = [&](int classes) {
    return train(
               {kCut, fmt::format(R"(cluster {{ workers: 3 }} net {{ layer {{ name: "out" dense {{ units: {} }} }} }})",
                                  classes)})
        .sent(Traffic::kActivation);
  };
  EXPECT_EQ(bridged(7), bridged(700));
}

TEST_F(Topologies, ATensorTravelsOnceForReadersOnOneWorkerAndPreparedDataNever) {
  const Trained run = train({R"(cluster { workers: 2 } data { test { random { samples: 8 } } }
      net { layer { name: "a" workers: 0 } layer { name: "bent" workers: 1 } layer { name: "b" workers: 1 } layer { name: "out" workers: 1 } })"});
  EXPECT_EQ(run.sent(Traffic::kActivationGradient), 12 * 8 * 33 * sizeof(float));

  const Trained prepared = train({R"(cluster { workers: 2 } net { layer { dropout {} } layer { flatten {} }
      layer { dense { units: 7 } partition: OUTPUT } layer { softmax_loss {} } })"});
  EXPECT_EQ(prepared.sent(Traffic::kActivation), 0);
}

TEST_F(Topologies, Bfloat16OnTheWireHalvesTheBytesAndOnlyRounds) {
  for (const char* cluster : {"cluster { workers: 3 }", "cluster { workers: 3 servers: 2 micro_batches: 2 }"}) {
    const Trained exact = train({cluster, kCut});
    const Trained narrow = train({cluster, kCut, "cluster { wire: BF16 }"});
    for (const Traffic traffic :
         {Traffic::kActivation, Traffic::kActivationGradient, Traffic::kWeight, Traffic::kWeightGradient}) {
      EXPECT_GT(narrow.sent(traffic), 0);
      EXPECT_EQ(2 * narrow.sent(traffic), exact.sent(traffic));
    }
    // bfloat16 keeps 8 bits.
    EXPECT_LT(error_between(exact, narrow), 4.0 / 256);
    EXPECT_LT(error_between(exact, train({cluster, kCut, "cluster { wire: BF16 }"}, make_remote_device)), 4.0 / 256);
    EXPECT_EQ(train_on_processes(job, {cluster, kCut, "cluster { wire: BF16 }"}).weights, narrow.weights);
  }
}

TEST_F(Topologies, ReconcilingAfterEveryStepIsOneStepOnAllTheGroupsBatches) {
  for (const char* momentum : {"0", "0.8"}) {
    const std::string nesterov = momentum == std::string("0") ? "" : "updater { sgd { momentum: 0.8 nesterov: true } }";
    const Trained reference = train({"batch_size: 24 steps: 4 updater { learning_rate: 0.05 }", nesterov});
    const std::string local = fmt::format(
        "cluster {{ groups: 3 local_steps {{ every: 1 outer_learning_rate: 0.5 outer_momentum: {} }} }}", momentum);
    EXPECT_LT(error_between(reference, train({local, "cluster { workers: 3 }"})), kSmoothTolerance);
    EXPECT_LT(error_between(reference, train({local, "cluster { workers: 7 servers: 2 }", kCut}, make_remote_device)),
              kSmoothTolerance);
    EXPECT_LT(
        error_between(reference, train_on_processes(job, {local, "cluster { workers: 9 micro_batches: 2 }", kStages})),
        kSmoothTolerance);
  }
}

TEST_F(Topologies, EachLocalGroupTrainsOnItsOwnBatchesWithItsOwnStateAndNorm) {
  // The job's samples, as the two groups would take them.
  std::vector<float> inputs(48 * 33);
  std::vector<float> labels(48);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = std::sin(static_cast<float>(i * i));
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<float>(i * i % 7);
  const auto on_batches = [&](const std::vector<int>& batches) {
    std::vector<float> x;
    std::vector<float> y;
    for (const int batch : batches) {
      std::copy_n(inputs.begin() + batch * 8 * 33, 8 * 33, std::back_inserter(x));
      std::copy_n(labels.begin() + batch * 8, 8, std::back_inserter(y));
    }
    scratch.write("x.npy", npy_bytes({std::ssize(y), 33}, x));
    scratch.write("y.npy", npy_bytes({std::ssize(y)}, y));
    return R"(epochs: 1 data { train { npy { inputs: "x.npy" labels: "y.npy" } } } updater { clip_norm: 0.5 sgd { momentum: 0.9 } })";
  };
  Trained mean = train({on_batches({0, 2, 4})});
  for (const auto& [name, values] : train({on_batches({1, 3, 5})}).weights) {
    std::ranges::transform(values, mean.weights.at(name), mean.weights.at(name).begin(),
                           [](float a, float b) { return (a + b) / 2; });
  }
  const Trained run =
      train({on_batches({0, 1, 2, 3, 4, 5}), "cluster { workers: 4 groups: 2 local_steps { every: 3 } }"});
  EXPECT_LT(error_between(mean, run), kSmoothTolerance);
}

TEST_F(Topologies, LocalStepsSendTwentyTimesLessByDefault) {
  const std::string longer = "steps: 1280 cluster { workers: 2 }";
  EXPECT_LT(20 * weight_bytes(train({longer, "cluster { local_steps {} }"})), weight_bytes(train({longer})));
}

TEST_F(Topologies, LocalStepsResumeBitForBitAndWithOtherGroups) {
  const std::string local = R"(updater { adam {} } checkpoint { every_steps: 5 keep: 9 }
      cluster { workers: 2 local_steps { every: 2 outer_momentum: 0.5 } })";
  const std::string out = scratch / "run";
  const Trained unbroken = train_on_threads(job, {local, "steps: 23"}, make_cpu_device, out);
  fs::remove(out + "/model.safetensors");
  const std::vector<fs::path> files = Checkpoints::files_in(out + "/checkpoints");
  // Each waited for a reconciliation: 8, 12, 16, 20 and the end.
  ASSERT_EQ(files.size(), 5);
  for (size_t i = 0; i < 3; ++i) fs::remove(files[i]);
  EXPECT_EQ(train_on_threads(job, {local, "steps: 23"}, make_cpu_device, out).weights, unbroken.weights);
  EXPECT_EQ(train_on_threads(job, {local, "steps: 40 cluster { workers: 3 }"}, make_cpu_device, out)
                .metrics.back()
                .at("step"),
            40);
  EXPECT_THAT([&] { train_on_threads(job, {"steps: 50 updater { adam {} }"}, make_cpu_device, out); },
              ThrowsMessage<InputError>(HasSubstr("local_steps")));
}

TEST_F(Topologies, OneAsynchronousGroupIsSynchronous) {
  const std::string rule =
      "updater { clip_norm: 0.3 schedule { linear {} } adam {} } checkpoint { every_steps: 5 } cluster { workers: 3 "
      "servers: 2 }";
  EXPECT_EQ(train({rule, kStages, "cluster { groups: 1 asynchronous {} }"}).weights, train({rule, kStages}).weights);
}

// With steps this small, the order of updates hardly matters, and one that is lost or doubled shows.
TEST_F(Topologies, AsynchronousGroupsApplyEveryUpdateOnce) {
  const std::string gentle = "steps: 13 updater { learning_rate: 0.0003 clip_norm: 1 }";
  const Trained reference = train({gentle});
  ASSERT_GT(error_between(reference, train({gentle, "steps: 12"})), 0.1);
  for (const auto& [groups, cluster] : {std::pair{3, "workers: 3 servers: 1 asynchronous { staleness: 0 }"},
                                        {2, "workers: 4 servers: 2 groups: 2 asynchronous {}"},
                                        {5, "workers: 5 servers: 3 wire: BF16 asynchronous { staleness: 9 }"}}) {
    // The servers divide the rate by the number of other groups.
    const std::string rate = fmt::format("updater {{ learning_rate: {} }}", 0.0003 * (groups - 1));
    const Trained run = train_on_processes(
        job, {gentle, rate, fmt::format("checkpoint {{ every_steps: 4 }} cluster {{ {} }}", cluster)});
    EXPECT_LT(error_between(reference, run), kKinkedTolerance) << cluster;
    ASSERT_EQ(run.metrics.size(), 14);
    EXPECT_NEAR(run.metrics.back().at("loss"), reference.metrics.back().at("loss"), 2e-3);
  }
}

TEST_F(Topologies, AsynchronousGroupsLearnAtARateThatSuitsOneWorker) {
  const std::string brisk = "steps: 960 updater { learning_rate: 0.03 sgd { momentum: 0.9 } }";
  for (const int groups : {2, 4, 8}) {
    const Trained run = train({brisk, fmt::format("cluster {{ workers: {} servers: 1 asynchronous {{}} }}", groups)});
    for (size_t step = 900; step < 960; ++step) ASSERT_LT(run.metrics.at(step).at("loss"), 0.1) << groups;
  }
}

TEST_F(Topologies, AFastGroupRunsAheadOfASlowOneByTheStalenessAndNoMore) {
  static constexpr int kSteps = 20;
  struct Race {
    std::atomic<int> workers = 0, furthest_ahead = 0;
    std::array<std::atomic<int>, 2> begun{};
  } race;
  // The second worker to compile begins no step until the first is as far ahead as it may be.
  struct Racer : WrappedDevice {
    Racer(const DeviceSettings& settings, Race& shared) : WrappedDevice(settings), race(shared) {}
    Kernel compile(const Operation& operation) override {
      Kernel kernel = WrappedDevice::compile(operation);
      const auto* loss = std::get_if<op::ClassLoss>(&operation);
      if (loss == nullptr || !loss->gradient) return kernel;
      kernel.launch = [&shared = race, self = race.workers++, launch = kernel.launch](std::byte* scratch) {
        EXPECT_TRUE(self == 0 || eventually([&] { return shared.begun[0] >= std::min(shared.begun[1] + 3, kSteps); }));
        const int ahead = ++shared.begun[self] - shared.begun[1];
        if (self == 0) shared.furthest_ahead = std::max(shared.furthest_ahead.load(), ahead);
        launch(scratch);
      };
      return kernel;
    }
    Race& race;
  };
  const std::string gentle = fmt::format("steps: {} updater {{ learning_rate: 0.0001 }}", 2 * kSteps);
  const Trained run = train({gentle, "cluster { workers: 2 servers: 2 asynchronous { staleness: 2 } }"},
                            [&](const DeviceSettings& settings) { return std::make_unique<Racer>(settings, race); });
  EXPECT_EQ(race.furthest_ahead, 3);
  EXPECT_LT(error_between(train({gentle}), run), kKinkedTolerance);
}

TEST_F(Topologies, SettingsThatCannotWorkAreRefusedWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"cluster { workers: 2 groups: 3 }", "3 groups need a worker each, but the cluster has 2"},
      {"cluster { workers: 2 asynchronous {} }", "need a server"},
      {R"(cluster { workers: 2 servers: 1 asynchronous {} } net { layer { name: "out" weight { owner: WORKER } } })",
       "to own out.weight"},
      {R"(cluster { workers: 4 groups: 2 } net { layer { name: "out" workers: 2 } })", "each group has 2 workers"},
      {"cluster { local_steps { every: 0 } }", "every is 0"},
      {R"(cluster { workers: 2 local_steps {} } net { layer { reshape { shape: [3, 11] } } layer { gru { units: 7 carry_state: true } }
          layer { last_step {} } layer { softmax_loss {} } })",
       "remove carry_state"}};
  for (const auto& setting_and_cause : cases) {
    EXPECT_THAT([&] { train({setting_and_cause.first}); },
                ThrowsMessage<InputError>(HasSubstr(setting_and_cause.second)));
  }
}

TEST_F(Topologies, EveryShippedOneLearns) {
  const double untrained = train({"steps: 0"}).metrics.back().at("loss");
  for (const char* name : {"sandblaster", "allreduce", "downpour", "hogwild", "diloco"}) {
    const std::string topology = read_file(in_source(fmt::format("examples/topologies/{}.pbtxt", name)));
    const Trained run = train({topology, "steps: 256 updater { learning_rate: 0.02 sgd { momentum: 0.9 } }"});
    EXPECT_LT(run.metrics.at(255).at("loss"), untrained / 2) << name;
  }
}

TEST_F(Topologies, ThirtyTwoProcessesEachSendAboutTwiceTheModel) {
  const std::string wider = R"(batch_size: 48 steps: 3 net { layer { name: "out" dense { units: 4000 } } })";
  const std::string cluster = "cluster { workers: 32 }";
  const NamedValues start = train({wider, "steps: 0"}).weights;
  const Trained run = train_on_processes(job, {wider, cluster});
  EXPECT_LT(update_error(start, train({wider}).weights, run.weights), kSmoothTolerance);
  double model = 0;
  for (const auto& [name, values] : start) model += static_cast<double>(values.size() * sizeof(float));
  uint64_t planned = 0;
  for (const NodeBudget& node : budgets_of(job, {wider, cluster})) {
    EXPECT_LT(std::reduce(node.bytes_per_step.begin(), node.bytes_per_step.end()), 2.1 * model);
    planned += node.bytes_per_step[static_cast<size_t>(Traffic::kWeightGradient)];
  }
  EXPECT_EQ(run.sent(Traffic::kWeightGradient), 3 * planned);
}

}  // namespace
}  // namespace weft::test
