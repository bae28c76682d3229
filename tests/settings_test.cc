// Weight settings, cache modes, dropout and metrics. It has the cases of Leaf and of Deeplearning4j.

#include <gmock/gmock.h>

#include <numeric>

#include "cli/planned_job.h"
#include "tests/support/devices.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Settings : public testing::Test {
 protected:
  // One step of plain SGD on random data.
  std::string job_of(const std::string& data, const std::string& layers) const {
    return scratch.write("job.pbtxt",
                         fmt::format(R"(seed: 12345 batch_size: 3 steps: 1 updater {{ learning_rate: 0.5 sgd {{}} }}
        data {{ train {{ random {{ {0} }} }} test {{ random {{ {0} samples: 7 }} }} }} net {{ {1} }})",
                                     data, layers));
  }

  // Tests the identity on given scores.
  nlohmann::json measure(const Shape& shape, const std::vector<float>& scores, const Shape& label_shape,
                         const std::vector<float>& labels, const std::string& loss) const {
    scratch.write("x.npy", npy_bytes(shape, scores));
    scratch.write("y.npy", npy_bytes(label_shape, labels));
    const std::string job = scratch.write("job.pbtxt", fmt::format(R"(batch_size: 3 steps: 0 updater {{ sgd {{}} }}
        data {{ train {{ {0} }} test {{ {0} }} }} net {{ layer {{ {1} {{}} }} }} evaluate {{ top_k: 2 }} cluster {{ workers: 2 }})",
                                                                   R"(npy { inputs: "x.npy" labels: "y.npy" })", loss));
    return train_on_threads(job, {}).metrics.back();
  }

  Scratch scratch;
};

TEST_F(Settings, LeafsSequentialsBuild) {
  for (const auto& [inside, parameters] : std::map<std::string, size_t>{
           {"", 0},
           {"layer { sigmoid {} }", 0},
           {"layer { dense { units: 1568 } } layer { sigmoid {} } layer { dense { units: 10 } }", 4}}) {
    const std::string job =
        job_of("shape: 784 classes: 10", "layer { sequential { " + inside + " } } layer { softmax_loss {} }");
    for (const auto device : {make_test_device, make_remote_device})
      EXPECT_EQ(train_on_threads(job, {}, device).weights.size(), parameters);
  }
}

TEST_F(Settings, LeafsSigmoidHoldsInPlaceOrNotAndAfterAReshape) {
  scratch.write("x.npy", npy_bytes({1, 3}, {1, 1, 2}));
  scratch.write("y.npy", npy_bytes({1, 3}, {0.7310586, 0.7310586, 0.880797}));
  // The data is never overwritten, but a slice's copy of it is.
  for (const char* before : {"identity {}", "slice {}", "reshape { shape: [1, 1, 3] }"}) {
    const std::string job = scratch.write("job.pbtxt", fmt::format(R"(batch_size: 1 steps: 1 updater {{ sgd {{}} }}
        data {{ train {{ npy {{ inputs: "x.npy" labels: "y.npy" }} }} }}
        net {{ layer {{ {} }} layer {{ sigmoid {{}} }} layer {{ mse_loss {{}} }} }})",
                                                                   before));
    EXPECT_LT(train_on_threads(job, {}).metrics[0].at("loss"), 1e-13) << before;
  }
}

TEST_F(Settings, ASharedWeightNeedsOneShapeOrIfPermissiveOneCount) {
  const auto sharing = [&](int channels, const char* mode) {
    return job_of("shape: [3, 9, 9] classes: 2", fmt::format(R"(
        layer {{ name: "first" conv {{ channels: 2 kernel: [3, 1] }} weight {{ share: "w" }} }}
        layer {{ name: "second" conv {{ channels: 3 kernel: [{}, 1] pad: 5 }} weight {{ share: "w" {} }} }}
        layer {{ flatten {{}} }} layer {{ softmax_loss {{}} }})",
                                                             channels, mode));
  };
  const auto names_all = [](const char* shape) {
    return ThrowsMessage<InputError>(AllOf(HasSubstr(R"(layers "first" and "second" share the weight "w")"),
                                           HasSubstr("[2, 3, 3, 1]"), HasSubstr(shape)));
  };
  EXPECT_THAT([&] { train_on_threads(sharing(3, ""), {}); }, names_all("[3, 2, 3, 1]"));
  for (const char* mode : {"share_mode: STRICT", "share_mode: PERMISSIVE"}) {
    EXPECT_THAT([&] { train_on_threads(sharing(15, mode), {}); }, names_all("[3, 2, 15, 1]"));
  }
  const std::string job = sharing(3, "share_mode: PERMISSIVE");
  const NamedValues alone = train_on_threads(job, {}).weights;
  EXPECT_FALSE(alone.contains("second.weight"));
  // Tied across two stages, it still has one owner and one update.
  const std::string stages =
      R"(cluster { workers: 2 } net { layer { name: "first" workers: 0 } layer { name: "second" workers: 1 } })";
  EXPECT_LT(update_error(train_on_threads(job, {"steps: 0"}).weights, alone, train_on_threads(job, {stages}).weights),
            kSmoothTolerance);
}

TEST_F(Settings, EachInitHasItsRangeMeanAndVariance) {
  struct Expected {
    const char* init;
    double mean, variance, bound;
  };
  for (const auto& [init, mean, variance, bound] :
       std::vector<Expected>{{"constant { value: 0.25 }", 0.25, 0, 0},
                             {"uniform { low: 1 high: 4 }", 2.5, 0.75, 1.5},
                             {"gaussian { mean: -1 std: 0.5 }", -1, 0.25, 4},
                             {"glorot {}", 0, 2.0 / 500, std::sqrt(6.0 / 500)},
                             {"glorot { normal: true }", 0, 2.0 / 500, 1},
                             {"he {}", 0, 2.0 / 200, std::sqrt(6.0 / 200)},
                             {"he { normal: true }", 0, 2.0 / 200, 1}}) {
    SCOPED_TRACE(init);
    const std::string job = job_of(
        "shape: 200 classes: 2",
        fmt::format(
            R"(layer {{ name: "fc" dense {{ units: 300 }} weight {{ init {{ {} }} }} }} layer {{ softmax_loss {{}} }})",
            init));
    const std::vector<float> weights = train_on_threads(job, {"steps: 0"}).weights.at("fc.weight");
    double squares = 0;
    double farthest = 0;
    for (const float weight : weights) {
      squares += (weight - mean) * (weight - mean) / 60000;
      farthest = std::max(farthest, std::abs(weight - mean));
    }
    EXPECT_NEAR(std::reduce(weights.begin(), weights.end(), 0.0) / 60000, mean, 0.02 * std::sqrt(variance));
    EXPECT_NEAR(squares, variance, 0.02 * variance);
    EXPECT_LE(farthest, bound * 1.000001);
    // Only a normal distribution reaches three deviations.
    EXPECT_EQ(farthest > 3 * std::sqrt(variance), bound * bound > 4 * variance);
  }
}

TEST_F(Settings, MultipliersScaleTheRateAndTheDecayAndInnerOnesWin) {
  const std::string job = job_of("shape: 4 classes: 2", R"(
      layer { name: "all" weight { init { constant { value: 1 } } lr_mult: 0.5 } sequential {
        layer { name: "a" dense { units: 2 use_bias: false } }
        layer { name: "b" dense { units: 2 use_bias: false } weight { lr_mult: 0 } }
        layer { name: "c" dense { units: 2 use_bias: false } weight { decay_mult: 2 } } } }
      layer { name: "d" dense { units: 2 use_bias: false } weight { init { constant { value: 1 } } } }
      layer { softmax_loss { loss_weight: 0 } })");
  const NamedValues weights =
      train_on_threads(job, {"updater { sgd { weight_decay: 0.5 } } cluster { servers: 1 }"}).weights;
  EXPECT_THAT(weights.at("all.a.weight"), testing::Each(0.875));
  EXPECT_THAT(weights.at("all.b.weight"), testing::Each(1));
  EXPECT_THAT(weights.at("all.c.weight"), testing::Each(0.75));
  EXPECT_THAT(weights.at("d.weight"), testing::Each(0.75));
}

TEST_F(Settings, ARunsJobKeepsEveryInputNameAndWeightSetting) {
  const std::string job = job_of("shape: 4 classes: 2", R"(layer { name: "fc" input: "data" dense { units: 2 }
      weight { share: "w" share_mode: PERMISSIVE lr_mult: 0.1 decay_mult: 0 owner: WORKER init { he { normal: true } } } }
      layer { input: "fc" softmax_loss {} })");
  ASSERT_EQ(Weft({"train", job, "--out", scratch / "run"}).wait(), 0);
  EXPECT_EQ(JobFile::read(scratch / "run/job.pbtxt").job().SerializeAsString(),
            JobFile::read(job).job().SerializeAsString());
}

TEST_F(Settings, Deeplearning4jsNetsAreTheSameBitForBitInEveryCacheMode) {
  const auto check = [&](const std::string& data, const std::string& layers) {
    const std::string job = job_of(data, layers);
    for (const auto device : {make_test_device, make_remote_device}) {
      for (const char* steps : {"steps: 0", "steps: 1"}) {
        const Trained kept = train_on_threads(job, {steps}, device);
        for (const char* cache : {"cache: HOST", "cache: NONE"}) {
          const Trained other = train_on_threads(job, {steps, cache}, device);
          EXPECT_EQ(other.weights, kept.weights) << cache;
          EXPECT_EQ(other.metrics.back(), kept.metrics.back()) << cache;
        }
      }
    }
    return train_on_threads(job, {}).weights;
  };
  const NamedValues list = check("shape: 784 classes: 10", R"(layer { reshape { shape: [1, 28, 28] } }
      layer { name: "a" conv { channels: 3 kernel: 5 } } layer { tanh {} } layer { name: "b" conv { channels: 3 kernel: 5 } }
      layer { tanh {} } layer { flatten {} } layer { name: "c" dense { units: 10 } } layer { softmax_loss {} })");
  const NamedValues graph =
      check("shape: 784 classes: 10", R"(layer { name: "0" input: "data" reshape { shape: [1, 28, 28] } }
      layer { name: "a" input: "0" conv { channels: 3 kernel: 5 } } layer { name: "1" input: "a" tanh {} }
      layer { name: "b" input: "1" conv { channels: 3 kernel: 5 } } layer { name: "2" input: "b" tanh {} }
      layer { name: "3" input: "2" flatten {} } layer { name: "c" input: "3" dense { units: 10 } } layer { input: "c" softmax_loss {} })");
  EXPECT_EQ(graph, list);
  EXPECT_EQ(std::accumulate(list.begin(), list.end(), size_t{0},
                            [](size_t sum, const auto& entry) { return sum + entry.second.size(); }),
            12316);
  for (const char* peepholes : {"false", "true"}) {
    check("shape: [10, 3] classes: 10 label_shape: 10", fmt::format(R"(layer {{ lstm {{ units: 3 peepholes: {0} }} }}
        layer {{ lstm {{ units: 3 peepholes: {0} }} }} layer {{ dense {{ units: 10 }} }} layer {{ softmax_loss {{}} }})",
                                                                    peepholes));
  }
}

TEST_F(Settings, WithoutACacheActivationsAreComputedAgainInASmallerArena) {
  struct Counting : WrappedDevice {
    Counting(const DeviceSettings& settings, int& count) : WrappedDevice(settings), products(count) {}
    Kernel compile(const Operation& operation) override {
      products += std::holds_alternative<op::Matmul>(operation) ? 1 : 0;
      return WrappedDevice::compile(operation);
    }
    int& products;
  };
  const std::string job = job_of(
      "shape: [500, 8] classes: 8 label_shape: 500",
      "layer { sequential { repeat: 8 layer { dense { units: 8 } } layer { tanh {} } } } layer { softmax_loss {} }");
  const auto products = [&](const char* cache) {
    int count = 0;
    train_on_threads(job, {cache},
                     [&](const DeviceSettings& settings) { return std::make_unique<Counting>(settings, count); });
    return count;
  };
  const auto arena = [](const std::string& file, const char* cache) {
    return budgets_of(file, {cache})[0].temporary_bytes;
  };
  EXPECT_GT(products("cache: NONE"), products("cache: DEVICE"));
  EXPECT_LT(arena(job, "cache: NONE"), arena(job, "cache: DEVICE"));
  for (const char* file : {"bench/jobs/gpt.pbtxt", "bench/jobs/resnet20.pbtxt"}) {
    EXPECT_LE(2 * arena(in_source(file), "cache: NONE"), arena(in_source(file), "cache: DEVICE")) << file;
  }
}

TEST_F(Settings, DropoutKeepsTheMeanChangesEachStepAndIsTheSameUnderAnyPartition) {
  scratch.write("ones.npy", npy_bytes({2, 50000}, std::vector<float>(100000, 1)));
  const Trained run = train_on_threads(scratch.write("ones.pbtxt", R"(batch_size: 2 steps: 2 updater { sgd {} }
      data { train { npy { inputs: "ones.npy" } } test { npy { inputs: "ones.npy" } } }
      net { layer { dropout { rate: 0.2 } } layer { mse_loss { label: "data" } } })"),
                                       {});
  // A fifth are off by 1, and the rest by a quarter.
  for (const int step : {0, 1}) EXPECT_NEAR(run.metrics[step].at("loss"), 0.25, 0.005);
  EXPECT_NE(run.metrics[0].at("loss"), run.metrics[1].at("loss"));
  EXPECT_EQ(run.metrics[2].at("loss"), 0);

  const std::string job = job_of("shape: [2, 7, 9] classes: 4", R"(layer { name: "conv" conv { channels: 5 kernel: 2 } }
      layer { dropout {} } layer { flatten {} } layer { name: "fc" dense { units: 150 } } layer { dropout {} } layer { softmax_loss {} })");
  const NamedValues start = train_on_threads(job, {"steps: 0"}).weights;
  const NamedValues alone = train_on_threads(job, {"steps: 2"}).weights;
  for (const char* cut : {"cluster { workers: 2 micro_batches: 2 } cache: NONE", R"(cluster { workers: 3 }
           net { layer { name: "conv" partition: OUTPUT } layer { name: "fc" partition: OUTPUT } })"}) {
    EXPECT_LT(update_error(start, alone, train_on_threads(job, {"steps: 2", cut}).weights), kSmoothTolerance) << cut;
  }
}

TEST_F(Settings, GroupsOfBatchNormMatchAcrossWorkersAndMicroBatches) {
  const std::string job =
      job_of("shape: [2, 3, 3] classes: 4", R"(layer { conv { channels: 3 kernel: 2 use_bias: false } }
      layer { name: "norm" batch_norm { group_size: 3 } } layer { flatten {} } layer { softmax_loss {} })");
  const std::string steps = "batch_size: 12 steps: 3 data { train { random { samples: 22 } } }";
  const NamedValues start = train_on_threads(job, {"steps: 0"}).weights;
  const NamedValues alone = train_on_threads(job, {steps}).weights;
  for (const char* cluster : {"cluster { workers: 3 }", "cluster { micro_batches: 4 }",
                              "cluster { workers: 3 servers: 1 micro_batches: 2 }"}) {
    EXPECT_LT(update_error(start, alone, train_on_threads(job, {steps, cluster}).weights), kSmoothTolerance) << cluster;
  }
  const std::string whole = R"(net { layer { name: "norm" batch_norm { group_size: 12 } } })";
  EXPECT_GT(update_error(start, alone, train_on_threads(job, {steps, whole}).weights), kKinkedTolerance);
}

TEST_F(Settings, ALargeTableTravelsOnlyByTouchedRow) {
  const std::string job = job_of("shape: 2 vocabulary: 5000 classes: 4", R"(layer { embedding { units: 2 } }
      layer { flatten {} } layer { softmax_loss {} })");
  const Trained run = train_on_threads(job, {"updater { adagrad {} } cluster { workers: 3 servers: 1 }"});
  // Six ids, each with its row.
  EXPECT_EQ(run.sent(Traffic::kWeightGradient), 6 * 3 * sizeof(float));
  EXPECT_EQ(run.weights, train_on_threads(job, {"updater { adagrad {} }"}).weights);
}

TEST_F(Settings, MetricsOfClassesAreThoseWorkedOutByHand) {
  const auto result =
      measure({5, 3}, {3, 2, 1, 3, 2, 1, 3, 2, 1, 0, 0, 5, 9, 9, 9}, {5}, {0, 1, 2, 2, -1}, "softmax_loss");
  EXPECT_EQ(result.at("samples"), 5);
  EXPECT_EQ(result.at("accuracy"), 0.5);
  EXPECT_EQ(result.at("top_2_accuracy"), 0.75);
  EXPECT_EQ(result.at("confusion").dump(), "[[1,0,0],[1,0,0],[1,0,1]]");
  EXPECT_NEAR(
      measure({4, 2, 5}, std::vector<float>(40), {4, 2}, {0, 1, 2, 3, 4, -1, 0, 0}, "softmax_loss").at("perplexity"), 5,
      1e-5);
}

TEST_F(Settings, MetricsOfNumbersAreThoseWorkedOutByHand) {
  // Of the six pairs of a positive and a negative, four are in order and one is tied.
  const auto binary = measure({5, 1}, {-2, -1, 3, 3, 4}, {5}, {0, 1, 0, 1, 1}, "binary_loss");
  EXPECT_EQ(binary.at("auc"), 4.5 / 6);
  EXPECT_EQ(binary.at("accuracy"), 0.6);
  const auto numbers = measure({4, 1}, {1, 2, 3, 4}, {4}, {1, 0, 4, 9}, "mse_loss");
  EXPECT_EQ(numbers.at("mean_absolute_error"), 2);
  EXPECT_EQ(numbers.at("loss"), 7.5);
  EXPECT_FALSE(numbers.contains("accuracy"));
}

}  // namespace
}  // namespace weft::test
