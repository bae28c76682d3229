// What only a card has. tests/card_suites.txt names these and the other tests that run on one.
#include <gmock/gmock.h>

#include <future>
#include <ranges>

#include "common/device/cuda_backend.h"
#include "common/error.h"
#include "common/node/processor.h"

#include "tests/support/training.h"
#include "tests/support/workbench.h"

namespace weft::test {
namespace {

using Names = std::vector<std::string>;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Card : public testing::Test {
 protected:
  void SetUp() override {
    if (!tests_a_card()) GTEST_SKIP() << "WEFT_TEST_DEVICES names no card";
  }

  // Of a run on these devices, against one worker on the CPU. `cluster` is only for the former.
  double error_on(const Names& devices, const std::string& job, const std::string& cluster,
                  const std::string& both = "") {
    last = train_on_threads(job, {both, cluster}, devices);
    return update_error(train_on_threads(job, {both, "steps: 0"}, make_cpu_device).weights,
                        train_on_threads(job, {both}, make_cpu_device).weights, last.weights);
  }

  std::string job_of(const std::string& data, const std::string& layers) {
    return scratch.write("job.pbtxt",
                         fmt::format(R"(batch_size: 6 steps: 3 updater {{ learning_rate: 0.2 sgd {{ momentum: 0.5 }} }}
        data {{ train {{ random {{ {} }} }} }} net {{ {} }})",
                                     data, layers));
  }

  const std::string net = in_source("tests/reference/net.pbtxt");
  Scratch scratch;
  Trained last;
};

class Cards : public Card {
 protected:
  void SetUp() override {
    Card::SetUp();
    if (!IsSkipped() && load_cuda().count() < 2) GTEST_SKIP() << "there is only one card";
  }

  static Names several() {
    Names names;
    for (int card = 0; card < std::min(load_cuda().count(), 4); ++card) names.push_back(fmt::format("cuda:{}", card));
    return names;
  }
};

TEST_F(Card, MatchesTheCpuAloneAndInEveryMixture) {
  const std::string split = R"(net { layer { name: "conv1" workers: [0] } layer { name: "fc1" workers: [1] } })";
  for (const auto& [devices, cluster] : std::vector<std::pair<Names, std::string>>{
           {{"cuda:0"}, ""},
           {{"cuda:0", "cpu"}, "cluster { servers: 1 }"},
           {{"cpu", "cuda:0"}, "cluster { servers: 1 }"},
           {{"cuda:0", "cpu"}, "cluster { workers: 2 shares: [7, 3] }"},
           {{"cuda:0", "cpu"}, "cluster { workers: 2 micro_batches: 3 } " + split},
           {{"cuda:0"}, "cluster { workers: 2 servers: 1 }"},
           {{"cuda:0", "cpu"}, "cluster { workers: 2 auto_partition: true }"}}) {
    EXPECT_LT(error_on(devices, net, cluster), kSmoothTolerance) << devices.front() << cluster;
  }
}

TEST_F(Card, MatchesTheCpuOnWideRowsAndOnMoreHeadsThanItScoresAtOnce) {
  EXPECT_LT(
      error_on({"cuda:0"}, job_of("shape: 5 classes: 1100", R"(layer { dense { units: 1100 } } layer { layer_norm {} }
      layer { log_softmax {} } layer { softmax_loss { label_smoothing: 0.1 } })"),
               ""),
      kSmoothTolerance);
  EXPECT_LT(error_on({"cuda:0"},
                     job_of("shape: [2, 8] label_shape: [2, 8] samples: 8500",
                            "layer { attention { heads: 8 use_bias: false } } layer { mse_loss {} }"),
                     "", "batch_size: 8500 steps: 1"),
            kSmoothTolerance);
}

TEST_F(Card, MatchesTheCpuInTheFormsThatOnlyACardHas) {
  // Sums that gate and add as they read, a pool with an epilogue, products for convolutions, and padded scores.
  const std::string job = job_of("shape: [3, 14, 14] classes: 67", R"(
      layer { conv { channels: 8 kernel: 3 pad: 1 } } layer { tanh {} } layer { name: "pool" max_pool { kernel: 2 } }
      layer { conv { channels: 16 kernel: 3 pad: 1 use_bias: false } } layer { batch_norm {} } layer { tanh {} }
      layer { conv { channels: 8 kernel: 1 use_bias: false } } layer { name: "norm" batch_norm {} }
      layer { add {} input: ["norm", "pool"] } layer { name: "block" tanh {} }
      layer { conv { channels: 8 kernel: 3 pad: 1 groups: 2 use_bias: false } } layer { name: "norm2" batch_norm {} }
      layer { add {} input: ["norm2", "block"] } layer { tanh {} }
      layer { conv { channels: 12 kernel: 1 stride: 2 } } layer { flatten {} }
      layer { dense { units: 67 } } layer { softmax_loss {} })");
  EXPECT_LT(error_on({"cuda:0"}, job, "", "batch_size: 50 steps: 4"), kSmoothTolerance);
}

TEST_F(Card, MatchesTheCpuOnBatchesThatAreSentAhead) {
  const std::string job = job_of("shape: 9000 classes: 3 samples: 150", R"(layer { dense { units: 3 } }
      layer { softmax_loss {} })");
  EXPECT_LT(error_on({"cuda:0"}, job, "", "batch_size: 40 steps: 9 updater { learning_rate: 0.001 }"),
            kSmoothTolerance);
}

TEST_F(Card, MatchesTheCpuOnRecurrencesOfEverySize) {
  // By warps, by blocks, and by the library.
  for (const auto& [units, batch] : {std::pair(20, 11), {172, 9}, {301, 130}}) {
    for (const char* cell : {"lstm", "gru"}) {
      const std::string job = job_of(
          "shape: [3, 2] label_shape: 3 classes: 2",
          fmt::format("layer {{ {} {{ units: {} }} }} layer {{ dense {{ units: 2 }} }} layer {{ softmax_loss {{}} }}",
                      cell, units));
      EXPECT_LT(error_on({"cuda:0"}, job, "", fmt::format("batch_size: {} steps: 1", batch)), kSmoothTolerance)
          << cell << units;
    }
  }
}

TEST_F(Card, AttendsInBf16AsTheCpuDoesInFp32) {
  struct Case {
    int64_t steps, head_size, group;
    bool causal, masked;
  };
  for (const Case& of : std::vector<Case>{{1, 8, 1, true, false},
                                          {64, 64, 1, true, false},
                                          {131, 64, 2, true, true},
                                          {70, 24, 3, false, true},
                                          {97, 128, 1, true, false},
                                          {45, 80, 2, false, false},
                                          {33, 12, 2, true, true}}) {
    const auto results = [&](std::unique_ptr<Device> device) {
      Workbench bench(std::move(device));
      const auto heads = [&](int64_t count) { return bench.tensor({2, of.steps, count * of.head_size}); };
      const op::Heads in{heads(2 * of.group), heads(2), heads(2), of.masked ? bench.tensor({2, of.steps}) : Tensor(),
                         of.head_size,        of.causal};
      const op::Attend forward{heads(2 * of.group), bench.tensor({2, 2 * of.group, of.steps}), in};
      const op::AttendGradient backward{heads(2 * of.group), heads(2),         heads(2), heads(2 * of.group),
                                        forward.out,         forward.log_sums, in};
      const Program program = bench.compile({forward, backward});
      bench.start();
      std::mt19937 random(of.steps);
      for (const Tensor& tensor : {in.query, in.key, in.value, backward.gradient})
        bench.write(tensor, random_values(random, tensor.count()));
      // The first query of a causal sample then sees nothing.
      std::vector<float> mask(2 * of.steps);
      for (size_t step = 0; step < mask.size(); ++step) mask[step] = step % 5 == 0 ? 0 : 1;
      if (of.masked) bench.write(in.mask, mask);
      for (int step = 0; step < 3; ++step) program.run(step);
      std::vector<std::vector<float>> all{bench.read(forward.out), bench.read(backward.value_gradient)};
      // With a single key they are zero.
      if (of.steps > 1) all.insert(all.end(), {bench.read(backward.query_gradient), bench.read(backward.key_gradient)});
      return all;
    };
    for (const auto& [rounded, exact] :
         std::views::zip(results(make_test_device({1, true})), results(make_cpu_device({1})))) {
      // bfloat16's last place.
      EXPECT_LT(relative_error(rounded, {exact.begin(), exact.end()}), 1.0 / 128) << of.steps << " steps";
    }
  }
}

TEST_F(Card, RoundsAsTheCpuDoesInBf16) {
  // One step: after it, a weight that differs in its last bit may round the other way.
  for (const char* cache : {"DEVICE", "HOST", "NONE"}) {
    const std::string job = job_of("shape: [3, 6, 6] classes: 4", R"(
        layer { conv { channels: 4 kernel: 3 pad: 1 use_bias: false } } layer { batch_norm {} } layer { relu {} }
        layer { conv { channels: 6 kernel: 3 } } layer { relu {} } layer { max_pool { kernel: 2 } }
        layer { conv { channels: 5 kernel: 1 } } layer { flatten {} } layer { layer_norm {} }
        layer { dense { units: 8 } } layer { gelu {} } layer { dense { units: 7 } } layer { relu {} }
        layer { dense { units: 4 } } layer { softmax_loss {} })");
    EXPECT_LT(error_on({"cuda:0"}, job, fmt::format("cache: {}", cache), "precision: BF16 steps: 1"), kKinkedTolerance)
        << cache;
  }
}

TEST_F(Card, SumsMoreTermsThanAKernelTakesAsArguments) {
  Workbench bench;
  op::Sum sum{bench.tensor({2})};
  for (int term = 0; term < 150; ++term) sum.terms.push_back(bench.tensor({2}));
  const Program program = bench.compile({sum});
  bench.start();
  for (int term = 0; term < 150; ++term) bench.write(sum.terms[term], {static_cast<float>(term), 1});
  // As launches, and as a graph.
  for (int step = 0; step < 3; ++step) {
    bench.write(sum.out, {0, 0});
    program.run(step);
    EXPECT_THAT(bench.read(sum.out), testing::ElementsAre(149 * 75, 150));
  }
}

TEST_F(Card, RefusesWhatDoesNotFitBeforeTheFirstStep) {
  const std::string job =
      job_of("shape: 400000 classes: 2", "layer { dense { units: 400000 } } layer { softmax_loss {} }");
  EXPECT_THAT(
      [&] { train_on_threads(job, {}, Names{"cuda:0"}); },
      ThrowsMessage<InputError>(testing::ContainsRegex("needs .* for weights.* of worker 0 has .* free; .*more GPUs")));
  EXPECT_THAT(
      [] { make_test_device({})->allocate(size_t{1} << 40); },
      ThrowsMessage<InputError>(testing::ContainsRegex("needs .* on its GPU, but only .* are free; .*batch_size")));
}

TEST_F(Card, IsNamedInAnyUsualWayOrRefused) {
  EXPECT_EQ(assign_devices("cuda:0", 2, 1), (Names{"cuda:0", "cuda:0", "cpu"}));
  EXPECT_EQ(assign_devices("CPU, cuda:0", 1, 1), (Names{"cpu", "cuda:0"}));
  EXPECT_EQ(assign_devices("auto", 1, 1), (Names{"cuda:0", "cpu"}));
  EXPECT_EQ(assign_devices("auto", 100).back(), "cpu");
  EXPECT_THAT([] { assign_devices("cuda:99", 1); }, ThrowsMessage<InputError>(HasSubstr("this host has only")));
  EXPECT_THAT([] { assign_devices("cuda:0,cpu", 1); },
              ThrowsMessage<InputError>(HasSubstr("names 2 devices, but there is 1 worker")));
  for (const char* wrong : {"gpu", "cuda:", "cuda:-1", "cuda:0,", "auto,cpu"})
    EXPECT_THAT([&] { assign_devices(wrong, 2); }, ThrowsMessage<InputError>(HasSubstr("is not a device"))) << wrong;
}

TEST_F(Card, TrainsFromTheCommandLineAndRepeatsItsTimedChoicesFromThePlan) {
  Weft devices({"devices"});
  EXPECT_EQ(devices.wait(), 0);
  EXPECT_THAT(devices.output(), testing::ContainsRegex("cuda:0 .*sm_.* free"));

  const std::string job = job_of("shape: 300 classes: 7", R"(layer { dense { units: 600 } } layer { tanh {} }
      layer { dense { units: 7 } } layer { softmax_loss {} })");
  const auto train = [&](const std::string& out, Names arguments) {
    arguments.insert(arguments.begin(),
                     {"train", job, "--set", "batch_size: 256 steps: 2 cluster { auto_partition: false }", "--workers",
                      "2", "--device", "cuda:0,cpu", "--out", scratch / out});
    Weft weft(arguments);
    EXPECT_EQ(weft.wait(), 0) << weft.errors();
    return read_run(scratch / out).weights;
  };
  const NamedValues first = train("first", {});
  EXPECT_THAT(read_file(scratch / "first/plan.pbtxt"), HasSubstr("matmul 1x128x600x300"));
  EXPECT_EQ(train("second", {"--plan", scratch / "first/plan.pbtxt"}), first);
  EXPECT_EQ(train("third", {"--plan", scratch / "first/plan.pbtxt", "--processes"}), first);
}

TEST_F(Cards, ExchangeWeightsWithoutTheirHostsAndMatchTheCpu) {
  const std::string cluster = fmt::format("cluster {{ workers: {} }}", several().size());
  // Of several rounds, and with a norm that needs them all.
  const std::string large = job_of("shape: 2100 classes: 5", R"(layer { dense { units: 2100 } } layer { tanh {} }
      layer { dense { units: 5 } } layer { softmax_loss {} })");
  for (const auto& [job, settings] : {std::pair(net, ""), {large, "steps: 2 updater { clip_norm: 0.5 }"}}) {
    EXPECT_LT(error_on(several(), job, cluster, settings), kSmoothTolerance);
    EXPECT_EQ(last.sent(Traffic::kWeight) + last.sent(Traffic::kWeightGradient), 0);
    EXPECT_GT(last.sent(Traffic::kTeam), 0);
  }
}

TEST_F(Cards, GiveUpOnAMemberThatNeverComes) {
  std::promise<std::vector<std::byte>> key;
  std::promise<void> given_up;
  const auto join = [&](Device& device, int rank, const std::function<void(double)>& watch) {
    const auto share = [&](std::span<std::byte> bytes) {
      rank == 0 ? key.set_value({bytes.begin(), bytes.end()})
                : void(std::ranges::copy(key.get_future().get(), bytes.begin()));
    };
    device.join({{0, 1}, rank, share, watch});
  };
  const std::jthread absentee([&] {
    const auto device = load_cuda().open(1, {});
    join(*device, 1, [](double) {});
    given_up.get_future().wait();
  });
  Workbench bench;
  const Tensor numbers = bench.tensor({8});
  bench.start();
  Device& device = bench.machine().device();
  bool joined = false;
  join(device, 0, [&](double seconds) {
    if (joined && seconds > 0.2) throw LinkError("too long");
  });
  joined = true;
  EXPECT_THROW(
      {
        device.start({Collective::Kind::kReduce, {0, 1}, 0, {{numbers, 0}}});
        device.start({Collective::Kind::kAwait});
      },
      LinkError);
  given_up.set_value();
  // The card is still of use.
  bench.write(numbers, std::vector<float>(8, 3));
  EXPECT_THAT(bench.read(numbers), testing::Each(3));
}

}  // namespace
}  // namespace weft::test
