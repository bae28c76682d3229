// Measuring on the way, the best weights and early stopping.

#include <gmock/gmock.h>

#include <random>

#include "cli/evaluation_check.h"
#include "cli/planned_job.h"
#include "server/referee.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

// A fifth of the few labels are wrong, so the test loss falls and then rises. An epoch has three steps.
class Evaluation : public testing::Test {
 protected:
  Evaluation() {
    std::mt19937 random(1);  // NOLINT(*-msc51-cpp,*-random-generator-seed): every run has the same data.
    for (const auto& [name, samples] : {std::pair("train", 22), {"test", 41}}) {
      std::vector<float> inputs(samples * size_t{6});
      std::vector<float> labels(samples);
      for (float& input : inputs) input = static_cast<float>(random() % 2001) / 1000 - 1;
      for (size_t i = 0; i < labels.size(); ++i) labels[i] = (inputs[6 * i] > 0) != (i % 5 == 0) ? 1 : 0;
      scratch.write(fmt::format("{}_x.npy", name), npy_bytes({samples, 6}, inputs));
      scratch.write(fmt::format("{}_y.npy", name), npy_bytes({samples}, labels));
    }
  }

  Trained train(const Words& settings, const std::string& folder = "") const {
    return train_on_threads(job, settings, make_cpu_device, folder);
  }

  static std::vector<nlohmann::json> tests_of(const Trained& run) {
    std::vector<nlohmann::json> tests = run.metrics;
    std::erase_if(tests, [](const nlohmann::json& line) { return line.at("split") != "test"; });
    return tests;
  }

  static std::vector<int> tested_steps(const Trained& run) {
    std::vector<int> steps;
    for (const nlohmann::json& line : tests_of(run)) steps.push_back(line.at("step"));
    return steps;
  }

  static int best_step(const std::string& folder) {
    return std::stoi(read_safetensors_metadata(folder + "/best.safetensors").at("weft_step"));
  }

  // Leaves what a kill would have, just before the run's end but with no checkpoint after that step.
  void forget_checkpoints_after(int step) const {
    fs::remove(out + "/model.safetensors");
    for (const fs::path& path : Checkpoints::files_in(out + "/checkpoints")) {
      if (std::stoi(path.filename()) > step) fs::remove(path);
    }
  }

  Scratch scratch;
  const std::string out = scratch / "run";
  const std::string patient = "evaluate { every_steps: 2 patience: 3 }";
  const std::string job = scratch.write("job.pbtxt", R"(seed: 2 batch_size: 8 steps: 60
data { train { npy { inputs: "train_x.npy" labels: "train_y.npy" } } test { npy { inputs: "test_x.npy" labels: "test_y.npy" } } }
net { layer { name: "in1" dense { units: 16 } } layer { name: "norm" batch_norm { group_size: 2 } } layer { tanh {} }
      layer { dropout { rate: 0.1 } } layer { name: "out" dense { units: 2 } } layer { name: "loss" softmax_loss {} } }
updater { learning_rate: 0.05 sgd { momentum: 0.5 } })");
};

TEST_F(Evaluation, ComesEveryFewStepsOrEpochsAndAtTheEnd) {
  EXPECT_THAT(tested_steps(train({"steps: 10 evaluate { every_steps: 4 }"})), ElementsAre(4, 8, 10));
  EXPECT_THAT(tested_steps(train({"steps: 8 evaluate { every_steps: 4 }"})), ElementsAre(4, 8));
  EXPECT_THAT(tested_steps(train({"epochs: 5 evaluate { every_epochs: 2 }"})), ElementsAre(6, 12, 15));
  EXPECT_THAT(tested_steps(train({R"(epochs: 3 evaluate { metric: "auc" })"})), ElementsAre(3, 6, 9));
  EXPECT_THAT(tested_steps(train({"epochs: 3"}, out)), ElementsAre(9));
  EXPECT_FALSE(fs::exists(out + "/best.safetensors"));
}

TEST_F(Evaluation, LeavesTheTrainingAloneAndMeasuresWhatARunEndingThereWould) {
  for (const char* cluster :
       {"", "cluster { workers: 2 servers: 1 }", "cluster { workers: 2 local_steps { every: 2 } }"}) {
    SCOPED_TRACE(cluster);
    const Trained watched = train({cluster, "steps: 14 evaluate { every_steps: 3 }"});
    EXPECT_EQ(watched.weights, train({cluster, "steps: 14"}).weights);
    for (const nlohmann::json& test : tests_of(watched))
      EXPECT_EQ(test, train({cluster, fmt::format("steps: {}", test.at("step").get<int>())}).metrics.back());
  }
}

TEST_F(Evaluation, SendsTheUpdatersStateOnlyForACheckpoint) {
  const auto bytes_with = [&](const std::string& settings) {
    return train({"steps: 4 checkpoint { every_seconds: 1000 }", settings}).sent(Traffic::kStoredWeight);
  };
  const uint64_t weights = bytes_with("updater { sgd { momentum: 0 } }");
  const uint64_t with_state = bytes_with("");
  EXPECT_GT(with_state, weights);
  EXPECT_EQ(bytes_with("evaluate { every_steps: 1 patience: 100 }"), 3 * weights + with_state);
}

TEST_F(Evaluation, KeepsTheWeightsOfTheFirstBestStep) {
  for (const std::string metric : {"loss", "accuracy"}) {
    fs::remove_all(out);
    const Trained run = train({fmt::format("evaluate {{ every_steps: 2 metric: {:?} }}", metric)}, out);
    const auto badness = [&](const nlohmann::json& test) {
      return (metric == "loss" ? 1 : -1) * test.at(metric).get<double>();
    };
    const int step = std::ranges::min(tests_of(run), {}, badness).at("step");
    ASSERT_GT(step, 2);
    ASSERT_LT(step, 60);
    EXPECT_EQ(best_step(out), step);
    EXPECT_EQ(read_weights(out + "/best.safetensors"), train({fmt::format("steps: {}", step)}).weights);
  }
}

TEST_F(Evaluation, StopsAtTheSameStepOnAnyCluster) {
  const Trained alone = train({patient}, out);
  const int last = alone.metrics.back().at("step");
  ASSERT_EQ(last, best_step(out) + 6);
  ASSERT_LT(last, 60);
  EXPECT_EQ(alone.weights, train({fmt::format("steps: {}", last)}).weights);
  for (
      const char* cluster :
      {"cluster { workers: 3 shares: [1, 1, 2] }", "cluster { workers: 2 servers: 2 }",
       "cluster { workers: 4 groups: 2 }",
       R"(cluster { workers: 2 micro_batches: 2 } net { layer { name: "in1" workers: 0 } layer { name: "out" workers: 1 } })",
       R"(cluster { workers: 2 } net { layer { name: "out" partition: OUTPUT } layer { name: "loss" partition: INPUT } })"}) {
    EXPECT_EQ(tested_steps(train({patient, cluster})), tested_steps(alone)) << cluster;
  }
}

TEST_F(Evaluation, GroupsThatTakeTurnsStopTooWithEachStepOnce) {
  for (const char* cluster :
       {"cluster { workers: 3 servers: 2 asynchronous {} }", "cluster { workers: 2 local_steps { every: 2 } }",
        "cluster { workers: 2 servers: 1 local_steps { every: 1 } }"}) {
    SCOPED_TRACE(cluster);
    fs::remove_all(out);
    const Trained run = train({patient, cluster, "steps: 100000"}, out);
    const std::vector<int> tested = tested_steps(run);
    ASSERT_GT(tested.size(), 3);
    EXPECT_EQ(tested.end()[-4], best_step(out));
    EXPECT_EQ(run.metrics.size(), tested.back() + tested.size());
  }
}

TEST_F(Evaluation, ResumesFromEveryStepToTheSameStopAndTheSameBest) {
  const std::string whole = scratch / "whole";
  const Trained unbroken = train({patient, "checkpoint { every_steps: 1 keep: 100 }"}, whole);
  for (int step = 0; step <= tested_steps(unbroken).back(); ++step) {
    SCOPED_TRACE(step);
    fs::remove_all(out);
    fs::copy(whole, out, fs::copy_options::recursive);
    forget_checkpoints_after(step);
    const Trained resumed = train({patient}, out);
    EXPECT_EQ(tests_of(resumed), tests_of(unbroken));
    EXPECT_EQ(resumed.metrics.size(), unbroken.metrics.size());
    EXPECT_EQ(resumed.weights, unbroken.weights);
    EXPECT_EQ(read_file(out + "/best.safetensors"), read_file(whole + "/best.safetensors"));
  }
}

TEST_F(Evaluation, GoingBackToACheckpointBringsBackTheWeightsThatWereBestThen) {
  PlannedJob planned({.job = job});
  const auto standing_at = [](int step) {
    stored::Standing standing;
    standing.set_best_step(step);
    standing.set_best(0);
    return standing;
  };
  fs::create_directory(out);
  BestWeights best(out + "/best.safetensors", scratch / "reserve");
  for (const auto& [step, checkpoints] :
       std::map<int, std::vector<int64_t>>{{2, {}}, {4, {3}}, {6, {3, 5}}, {8, {3, 5}}, {10, {5, 9}}}) {
    best.begin(planned.net.plan, standing_at(step));
    best.commit(checkpoints);
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "reserve"), {}), 2);
  for (const int step : {10, 8, 4}) {
    best.go_back_to(standing_at(step));
    EXPECT_EQ(best_step(out), step);
  }
  best.go_back_to({});
  EXPECT_TRUE(fs::is_empty(out));
}

TEST_F(Evaluation, BestWeightsFromStepsThatAreLostDoNotOutliveThem) {
  const std::string doomed = R"(evaluate { every_steps: 2 } checkpoint { every_steps: 15 }
      updater { schedule { table { steps: 24 rates: 3e38 } } })";
  EXPECT_THROW(train({doomed}, out), RunError);
  ASSERT_GT(best_step(out), 16);
  train({doomed, "steps: 16"}, out);
  train({doomed, "steps: 16"}, scratch / "unbroken");
  ASSERT_LT(best_step(out), 15);
  EXPECT_EQ(read_file(out + "/best.safetensors"), read_file(scratch / "unbroken/best.safetensors"));
  EXPECT_FALSE(fs::exists(out + "/checkpoints/best"));
}

TEST_F(Evaluation, ARunThatStoppedEarlyIsDoneUntilItIsGivenMorePatience) {
  train({patient, "steps: 5"}, out);
  const int last = tested_steps(train({patient}, out)).back();
  EXPECT_EQ(last, tested_steps(train({patient})).back());

  Weft again({"train", job, "--out", out, "--resume", "--json", "--set", patient});
  ASSERT_EQ(again.wait(), 0) << again.errors();
  EXPECT_THAT(again.errors(), HasSubstr("already done"));
  const auto result = nlohmann::json::parse(again.output());
  EXPECT_EQ(result.at("steps"), last);
  EXPECT_EQ(result.at("stopped_early"), true);
  EXPECT_EQ(result.at("best").at("step"), best_step(out));

  const std::string longer = "evaluate { patience: 5 }";
  EXPECT_EQ(train({patient, longer}, out).weights, train({patient, longer}).weights);
}

TEST_F(Evaluation, SmallGainsAreKeptAsBestButDoNotRenewPatience) {
  const Trained run = train({patient, "evaluate { patience: 1 min_delta: 100 }"}, out);
  EXPECT_THAT(tested_steps(run), ElementsAre(2, 4));
  EXPECT_EQ(best_step(out), 4);
}

TEST_F(Evaluation, AMetricThatTheNetLacksIsRefusedBeforeTraining) {
  const auto refuses = [&](const std::string& setting, const char* why) {
    const auto check = [&] {
      const PlannedJob planned({.job = job, .settings = {setting}});
      check_metric(planned.file.job(), planned.net.graph, planned.net.data);
    };
    EXPECT_THAT(check, testing::ThrowsMessage<InputError>(HasSubstr(why)));
  };
  refuses(R"(evaluate { metric: "perplexity" })", R"(no metric "perplexity"; it has accuracy, auc, loss)");
  refuses(
      R"(evaluate { metric: "accuracy" } net { layer { name: "out" dense { units: 1 } } layer { name: "loss" mse_loss {} } })",
      "it has loss, mean_absolute_error");
  refuses("evaluate { patience: 0 }", "patience");
  refuses("evaluate { every_steps: 0 }", "every_steps");
  refuses("evaluate { min_delta: 0.1 }", "patience");
}

TEST(Summary, GivesErrorsInTheLabelsOwnUnits) {
  wire::Report::Test sum;
  sum.set_kind(wire::Report::Test::NUMBERS);
  sum.set_targets(4);
  sum.set_error_sum(2);
  plan::DataShape data;
  data.set_label_unit(1000);
  EXPECT_EQ(summarize(sum, data).metrics().at("mean_absolute_error"), 500);
}

}  // namespace
}  // namespace weft::test
