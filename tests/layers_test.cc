// Every layer, updater and schedule against PyTorch's, from the files that tests/reference/make_*.py wrote.

#include <gmock/gmock.h>

#include <fmt/ranges.h>

#include "common/error.h"
#include "common/params/updater.h"
#include "common/storage/safetensors.h"
#include "tests/support/devices.h"
#include "tests/support/training.h"
#include "tests/support/workbench.h"

#include <google/protobuf/text_format.h>

namespace weft::test {
namespace {

// One of make_layers.py's cases, laid out as a job in a folder.
class Layers : public testing::TestWithParam<const char*> {
 protected:
  Layers() {
    std::vector<std::pair<std::string, Shape>> shapes;
    for (const auto& [key, array] : read_safetensors(in_source("tests/reference/layers.safetensors"))) {
      if (!key.starts_with(GetParam() + std::string("/"))) continue;
      const std::string name = key.substr(key.rfind('/') + 1);
      std::vector<float> values(element_count(array.shape));
      array.read(0, values);
      if (key.ends_with("/start/" + name)) {
        shapes.emplace_back(name, array.shape);
        start_[name] = values;
      } else if (key.ends_with("/end/" + name)) {
        end_[name] = values;
      } else if (name == "losses") {
        losses_ = values;
      } else {
        scratch_.write(name + ".npy", npy_bytes(array.shape, values));
      }
    }
    SafetensorsWriter file(scratch_ / "start.safetensors", shapes);
    for (size_t i = 0; i < shapes.size(); ++i) file.write(i, 0, start_.at(shapes[i].first));
    file.commit();
  }

  Trained expect_match(const std::vector<std::string>& settings, const Devices& device = {}) const {
    SCOPED_TRACE(fmt::format("{}", fmt::join(settings, " ")));
    const Trained run = train_on_threads(job, settings, device);
    NamedValues learning = start_;
    NamedValues learned = run.weights;
    for (const auto& [name, values] : start_) {
      if (!name.starts_with("ice.")) continue;
      EXPECT_EQ(learned.extract(name).mapped(), learning.extract(name).mapped()) << name << " is frozen";
    }
    EXPECT_LT(update_error(learning, end_, learned), kSmoothTolerance);
    EXPECT_EQ(run.metrics.size(), losses_.size());
    for (size_t i = 0; i < losses_.size(); ++i)
      EXPECT_NEAR(run.metrics.at(i).at("loss"), losses_[i], 1e-5 * losses_[i]) << i;
    return run;
  }

 private:
  Scratch scratch_;
  NamedValues start_, end_;
  std::vector<float> losses_;

 protected:
  const std::vector<std::string> lines =
      nlohmann::json::parse(read_file(in_source("tests/reference/layers.json"))).at(GetParam());
  const std::string job = scratch_.write("job.pbtxt", fmt::format("{}", fmt::join(lines, "\n")));
};

INSTANTIATE_TEST_SUITE_P(Of, Layers,
                         testing::Values("activations", "two_losses", "convolutions", "batch_norm", "padded_attention",
                                         "long_grouped_attention", "padded_recurrent", "carried_state", "peepholes"),
                         [](auto test) { return test.param; });

TEST_P(Layers, MatchPyTorchAtEveryVectorWidthAndInEveryCacheMode) {
  for_each_vector_width([&] { expect_match({}); });
  for (const auto device : {make_test_device, make_remote_device}) {
    const NamedValues kept = expect_match({}, device).weights;
    for (const char* cache : {"cache: NONE", "cache: HOST"})
      EXPECT_EQ(expect_match({cache}, device).weights, kept) << cache;
  }
}

TEST_P(Layers, MatchPyTorchOnAnyClusterAndInMicroBatches) {
  for (const char* cluster : {"workers: 2", "workers: 3 servers: 2", "workers: 5 servers: 1 shares: [3, 0, 1, 1, 1]"}) {
    const std::string setting = fmt::format("cluster {{ {} }}", cluster);
    expect_match({setting});
    expect_match({setting, "cache: NONE"}, make_remote_device);
  }
  for (const char* cluster : {"cluster { micro_batches: 3 }", "cluster { workers: 2 servers: 1 micro_batches: 2 }"}) {
    if (std::string(GetParam()) != "batch_norm") {
      expect_match({cluster});
      continue;
    }
    EXPECT_THAT([&] { expect_match({cluster}); }, testing::ThrowsMessage<InputError>(testing::HasSubstr("group_size")));
  }
}

TEST_P(Layers, MatchPyTorchUnderEveryPartitionThatALayerTakes) {
  int placed = 0;
  for (const std::string& line : lines) {
    if (!line.starts_with("layer { name:")) continue;
    const std::string layer = line.substr(0, line.find('"', line.find('"') + 1) + 1);
    for (const char* placement : {"workers: [1]", "partition: OUTPUT", "partition: INPUT workers: [2, 0]"}) {
      try {
        expect_match(
            {fmt::format("cluster {{ workers: 3 servers: {} }} net {{ {} {} }} }}", placed % 2, layer, placement)});
        ++placed;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::ContainsRegex("cannot be partitioned by|would cut the shared weight"));
      }
    }
  }
  EXPECT_GT(placed, 0);
}

TEST(Updaters, MatchPyTorchOnGivenGradientsUnderEverySchedule) {
  NamedValues expected = read_weights(in_source("tests/reference/updaters.safetensors"));
  const std::vector<float> start = expected.extract("start").mapped();
  const std::vector<float> gradients = expected.extract("gradients").mapped();
  const int64_t size = std::ssize(start);
  const int64_t steps = std::ssize(gradients) / size;
  const auto apply = [&](const proto::Updater& updater) {
    Workbench bench;
    op::Update update{bench.tensor({size}),    {}, {bench.tensor({size})}, bench.tensor({4}), update_rule(updater),
                      update_settings(updater)};
    for (int slot = 0; slot < state_slots(update.rule); ++slot) update.state.push_back(bench.tensor({size}));
    const Program program = bench.compile({update});
    bench.start();
    bench.write(update.value, start);
    for (int64_t step = 0; step < steps; ++step) {
      const UpdateScalars scalars = update_scalars(updater, step, steps, step);
      bench.write(update.shares[0], {gradients.begin() + step * size, gradients.begin() + (step + 1) * size});
      bench.write(update.scalars, {scalars.learning_rate, scalars.mean_correction, scalars.root_correction, 0});
      program.run(step);
    }
    return bench.read(update.value);
  };
  EXPECT_GT(expected.size(), 20);
  for_each_vector_width([&] {
    for (const auto& [text, values] : expected) {
      proto::Updater updater;
      ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &updater));
      EXPECT_THAT(apply(updater), testing::Pointwise(testing::FloatNear(1e-6), values)) << text;
    }
  });
}

}  // namespace
}  // namespace weft::test
