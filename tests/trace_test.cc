#include <gmock/gmock.h>

#include <set>

#include "tests/support/training.h"

namespace weft::test {
namespace {

TEST(Trace, ShowsEveryNodesCallsInTurnAndLeavesTheAnswerAlone) {
  const Scratch scratch;
  const std::string job = in_source("tests/reference/net.pbtxt");
  const std::string cluster =
      R"(cluster { workers: 2 servers: 1 auto_partition: false } net { layer { name: "fc1" partition: OUTPUT } })";
  Weft weft({"train", job, "--set", cluster, "--trace", "--out", scratch / "run"});
  ASSERT_EQ(weft.wait(), 0) << weft.errors();
  EXPECT_EQ(read_run(scratch / "run").weights, train_on_threads(job, {cluster}).weights);
  EXPECT_THAT(
      weft.errors(),
      testing::ContainsRegex("Milliseconds a step +worker 0 +worker 1 +server 0\n.*waiting.*By layer.*By operation"));

  const auto trace = nlohmann::json::parse(read_file(scratch / "run/trace.json"));
  std::map<int, double> ends;
  std::map<int, std::set<std::string>> names;
  std::set<int> steps;
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    const int node = event.at("pid");
    // The clock's offset is taken anew for each order.
    EXPECT_GE(event.at("ts").get<double>() + 1000, ends[node]);
    ends[node] = event.at("ts").get<double>() + event.at("dur").get<double>();
    names[node].insert(event.at("name"));
    steps.insert(event.at("args").at("step").get<int>());
  }
  EXPECT_THAT(steps, testing::ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(names[2], testing::IsSupersetOf(
                            {"conv1: convolve", "fc1, backward: matmul", "to fc1: send", "conv1: receive weights"}));
  EXPECT_THAT(names[3], testing::IsSupersetOf({"receive gradients", "update", "send"}));
}

}  // namespace
}  // namespace weft::test
