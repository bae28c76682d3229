#include "server/history.h"

#include <gmock/gmock.h>

namespace weft::test {
namespace {

TEST(History, KeepsAMillionStepsInAThousandPointsWithTheirSpikesAndTheBestTest) {
  constexpr int64_t kSteps = 1'000'003;
  constexpr int64_t kBest = 123'450;
  History history;
  for (int64_t step = 1; step <= kSteps; ++step) {
    history.add({step, step == 777 ? 1e9 : static_cast<double>(step), 0.5, 0.002});
    if (step % 10 == 0) history.add(step, {{"loss", 1}}, std::min(step, kBest));
  }
  const Json training = history.training_json();
  const std::vector<double> steps = training.at("step");
  EXPECT_THAT(steps.size(), testing::AllOf(testing::Gt(512), testing::Le(1024)));
  for (size_t i = 1; i < steps.size(); ++i) EXPECT_NEAR(training.at("loss").at(i), steps[i], 1.5);
  EXPECT_EQ(training.at("highest_loss").front(), 1e9);
  EXPECT_EQ(training.at("step_ms").back(), 2);
  EXPECT_EQ(history.latest().step, kSteps);

  std::vector<int64_t> tested;
  for (const Json& test : history.tests_json()) tested.push_back(test.at("step"));
  EXPECT_THAT(tested.size(), testing::AllOf(testing::Gt(256), testing::Le(1024)));
  EXPECT_THAT(tested, testing::IsSupersetOf<int64_t>({10, kBest, 1'000'000}));
}

}  // namespace
}  // namespace weft::test
