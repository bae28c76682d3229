// The planner's choices, on described clusters, so that no test depends on a timing.
#include <gmock/gmock.h>

#include "cli/hardware.h"
#include "cli/planned_job.h"
#include "common/plan_queries.h"
#include "tests/support/random_job.h"
#include "tests/support/training.h"
#include "worker/plan/forecast.h"

namespace weft::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

class Planner : public testing::Test {
 protected:
  Proposal propose_for(const std::string& hosts, const std::string& job, Words settings = {},
                       bool may_spare_servers = false) const {
    const proto::Hardware hardware = read_hardware(scratch.write("hosts.pbtxt", hosts));
    settings.push_back(fmt::format("cluster {{ workers: {} servers: {} }}", host_count(hardware.worker()),
                                   host_count(hardware.server())));
    const PlannedJob planned({.job = job, .settings = settings});
    const plan::Survey survey = survey_of(hardware, planned.net.graph, planned.file.job().updater());
    return propose(
        {planned.file.job(), planned.net.data, survey, [&] { return plan::Survey(survey); }, {}, may_spare_servers});
  }

  static std::string bench(const std::string& name) { return in_source("bench/jobs/" + name + ".pbtxt"); }

  static std::string following(const Proposal& proposal) {
    const proto::Cluster& cluster = proposal.plan.cluster();
    return fmt::format("cluster {{ workers: {} servers: {} strategy {{ {} }} }}", cluster.workers(), cluster.servers(),
                       to_text(cluster.strategy()));
  }

  static uint64_t bytes_sent(const Proposal& proposal) {
    uint64_t bytes = 0;
    for (const NodeBudget& node : proposal.budgets)
      bytes += std::reduce(node.bytes_per_step.begin(), node.bytes_per_step.end());
    return bytes;
  }

  static std::string output_of(const Words& words, int status = 0) {
    Weft weft(words);
    EXPECT_EQ(weft.wait(), status) << weft.errors();
    return status == 0 ? weft.output() : weft.errors();
  }

  Scratch scratch;
};

TEST_F(Planner, KeepsLargeWeightsOffASlowLinkAndPredictsItsBytes) {
  const Proposal wide = propose_for("worker { count: 2 }", bench("wide"));
  EXPECT_EQ(wide.plan.cluster().strategy().workers_size(), 2);
  EXPECT_LT(bytes_sent(wide), 10'000'000);
  EXPECT_NEAR(wide.plan.forecast().bytes_sent(), bytes_sent(wide), 0.01 * bytes_sent(wide));
  EXPECT_LT(5 * wide.plan.forecast().step_seconds(), wide.plan.plain_forecast().step_seconds());
}

TEST_F(Planner, SplitsByBatchWhereWeightsAreSmallAndKeepsBatchNormWhole) {
  const Proposal resnet = propose_for("worker { count: 8 link_gbit: 10 latency_ms: 0.02 }", bench("resnet20"));
  EXPECT_EQ(resnet.plan.cluster().strategy().workers_size(), 8);
  EXPECT_EQ(micro_batches(resnet.plan), 1);
  for (const NodeBudget& node : resnet.budgets)
    EXPECT_LT(node.bytes_per_step[static_cast<size_t>(Traffic::kActivation)], 100'000);
}

TEST_F(Planner, MakesAPipelineOfADeepNetOnASlowLink) {
  const plan::Plan plan = propose_for("worker { count: 4 link_gbit: 0.3 }", bench("gpt")).plan;
  EXPECT_GT(micro_batches(plan), 1);
  EXPECT_LT(plan.forecast().step_seconds(), 0.8 * plan.plain_forecast().step_seconds());
}

TEST_F(Planner, LeavesOutNodesThatWouldOnlySlowTheJobAndSaysSo) {
  EXPECT_THAT(remarks_on(propose_for("worker { count: 2 link_gbit: 0.01 }", bench("lenet")).plan),
              ElementsAre("leaving out worker 1, which would only slow the job"));
  EXPECT_THAT(
      remarks_on(propose_for("worker { link_gbit: 0.01 } worker { count: 2 link_gbit: 10 }", bench("resnet20")).plan),
      ElementsAre(HasSubstr("worker 0,")));
  const std::string with_server = "worker { count: 2 } server {}";
  EXPECT_THAT(remarks_on(propose_for(with_server, bench("wide"), {}, true).plan), ElementsAre(HasSubstr("server 0,")));
  EXPECT_FALSE(propose_for(with_server, bench("wide")).plan.cluster().strategy().spares_servers());
}

TEST_F(Planner, ABurstAllowanceHelpsShortTransfersAndNeverBeatsTheRate) {
  const auto forecast = [&](const std::string& partition, double burst_bytes) {
    const PlannedJob planned(
        {.job = bench("lenet"),
         .settings = {"cluster { workers: 2 }", R"(net { layer { name: "fc1" partition: )" + partition + " } }"}});
    plan::Survey survey = survey_of(read_hardware(scratch.write("hosts.pbtxt", "worker { count: 2 }")),
                                    planned.net.graph, planned.file.job().updater());
    for (int node = 0; node < 2; ++node)
      survey.mutable_nodes(node)->mutable_links()->at(1 - node).set_burst_bytes(burst_bytes);
    return Forecaster(planned.file.job(), planned.net.graph, planned.net.data, survey)
        .forecast(planned.net.plan.cluster().strategy());
  };
  constexpr double kBurst = 250'000;
  constexpr double kRate = 125e6;
  // Its activations cross once each way, and each worker waits for them.
  EXPECT_LT(forecast("INPUT", kBurst).step_seconds(), forecast("INPUT", 0).step_seconds() - 2 * kBurst / kRate);
  const plan::Forecast heavy = forecast("BATCH", kBurst);
  EXPECT_GT(heavy.step_seconds(), heavy.bytes_sent() / 2 / kRate);
}

TEST_F(Planner, GivesASlowWorkerLess) {
  const plan::Plan plan =
      propose_for("worker { gflops: 50 memory_gb_per_second: 15 link_gbit: 10 } worker { link_gbit: 10 }",
                  bench("resnet20"))
          .plan;
  const auto first = std::ranges::find_if(
      plan.parts(), [](const plan::Part& part) { return part.has_compute() && part.worker() == 0; });
  ASSERT_NE(first, plan.parts().end());
  EXPECT_NEAR(to_box(plan.values(first->inputs(0)).box())[0].size(), 128 / 3.0, 5);
}

TEST_F(Planner, KeepsToWhatTheJobSets) {
  const plan::Plan plan =
      propose_for("worker { count: 2 link_gbit: 0.01 }", bench("wide"), {R"(cluster { micro_batches: 2 }
      net { layer { name: "fc1" partition: BATCH } layer { name: "fc3" workers: 1 } })"})
          .plan;
  EXPECT_EQ(micro_batches(plan), 2);
  const auto users_of = [&](const std::string& name) {
    const auto piece = std::ranges::find(
        plan.pieces(), name, [&](const plan::Piece& any) { return plan.parameters(any.parameter()).name(); });
    return plan.buckets(piece->bucket()).users();
  };
  EXPECT_THAT(users_of("fc1.weight"), ElementsAre(0, 1));
  EXPECT_THAT(users_of("fc3.weight"), ElementsAre(1));
  EXPECT_EQ(users_of("fc2.weight").size(), 1);
}

TEST_F(Planner, FitsAModelThatNoWorkerCouldHoldAndActivationsThatOneCouldNot) {
  const std::string small = "memory_gb: 0.13 link_gbit: 100";
  ASSERT_TRUE(propose_for("worker { " + small + " }", bench("wide")).shortfall);
  ASSERT_TRUE(
      propose_for("worker { count: 3 " + small + " }", bench("wide"), {"cluster { auto_partition: false }"}).shortfall);
  const Proposal spread = propose_for("worker { count: 3 " + small + " }", bench("wide"));
  EXPECT_FALSE(spread.shortfall);
  for (const NodeBudget& node : spread.budgets) EXPECT_LT(node.lasting_bytes + node.temporary_bytes, 0.8 * 130e6);

  const Proposal accumulated = propose_for("worker { " + small + " }", bench("gpt"));
  EXPECT_FALSE(accumulated.shortfall);
  EXPECT_GT(micro_batches(accumulated.plan), 1);
}

TEST_F(Planner, NeverChangesTheAnswer) {
  std::set<std::string> kinds;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const std::string job = scratch.write("job.pbtxt", RandomJob(seed).plain());
    // So slow to compute that even these small nets are worth dividing.
    const Proposal proposal =
        propose_for(fmt::format("worker {{ count: {} gflops: 1e-4 memory_gb_per_second: {} link_gbit: {} latency_ms: 0 "
                                "}} worker {{ gflops: 2e-4 link_gbit: 1 latency_ms: 0 }}",
                                1 + seed % 7, seed % 2 == 0 ? 1e-3 : 1, std::pow(0.1, 2 + seed % 3)),
                    job);
    SCOPED_TRACE(following(proposal));
    ASSERT_LT(update_error(train_on_threads(job, {"steps: 0"}).weights, train_on_threads(job, {}).weights,
                           train_on_threads(job, {following(proposal)}).weights),
              kSmoothTolerance);
    for (const auto& choice : proposal.plan.cluster().strategy().choices())
      kinds.insert(choice.has_partition() ? "cut" : "placed");
  }
  EXPECT_EQ(kinds.size(), 2);
}

TEST_F(Planner, MeasuresEveryKindOfLayerAndASavedPlanRepeatsBitForBit) {
  const std::string job = in_source("tests/stored/run_1/job.pbtxt");
  const Words train{"train", job, "--set", "cluster { workers: 3 shares: [2, 1, 1] }", "--processes"};
  const auto with = [&](const Words& more) {
    Words words = train;
    words.append_range(more);
    return words;
  };
  output_of(with({"--out", scratch / "first"}));
  const plan::Plan first = read_plan(scratch / "first/plan.pbtxt");
  const std::string chosen = to_text(first.cluster());
  EXPECT_GT(first.forecast().step_seconds(), 0);
  output_of(with({"--out", scratch / "second", "--plan", scratch / "first/plan.pbtxt"}));
  EXPECT_EQ(read_file(scratch / "second/model.safetensors"), read_file(scratch / "first/model.safetensors"));

  // A resumed run keeps its plan, and so measures nothing.
  output_of(with({"--out", scratch / "first", "--resume", "--set", "steps: 50"}));
  const plan::Plan resumed = read_plan(scratch / "first/plan.pbtxt");
  EXPECT_FALSE(resumed.has_forecast());
  EXPECT_EQ(to_text(resumed.cluster()), chosen);
}

TEST_F(Planner, APlanForDescribedHostsIsShownDrawnSavedAndFollowed) {
  const std::string hosts = scratch.write("hosts.pbtxt", "worker { count: 2 }");
  const std::string saved = scratch / "plan.pbtxt";
  EXPECT_THAT(output_of({"plan", bench("wide"), "--cluster", hosts, "--out", saved}),
              ContainsRegex("OUTPUT 2048\\+2048.*Plain data parallelism +[0-9]+ ms +160"));
  EXPECT_THAT(output_of({"plan", bench("wide"), "--plan", saved, "--dot"}),
              ContainsRegex("^digraph.*\"worker 1\".*fc2.*Bridge \\[[0-9]+, [0-9]+\\]"));
  const auto result = nlohmann::json::parse(
      output_of({"train", bench("wide"), "--plan", saved, "--set", "steps: 1", "--json", "--out", scratch / "run"}));
  EXPECT_LT(result.at("bytes_sent").at("weight_gradients"), 1'000'000);

  EXPECT_THAT(output_of({"plan", bench("wide"), "--out", saved}, 2), HasSubstr("exists already"));
  EXPECT_THAT(output_of({"plan", bench("lstm"), "--plan", saved}, 2), HasSubstr("the plan is for another net"));
  EXPECT_THAT(output_of({"plan", bench("wide"), "--plan", saved, "--workers", "1"}, 2),
              HasSubstr("does not fit the job's cluster"));
  EXPECT_THAT(output_of({"plan", bench("wide"), "--plan", hosts}, 2), HasSubstr("is not a plan"));
  EXPECT_THAT(output_of({"plan", bench("wide"), "--cluster", scratch.write("typo.pbtxt", "worker { gflop: 1 }")}, 2),
              HasSubstr(R"(typo.pbtxt:1:10: Hosts has no field "gflop"; did you mean "gflops"?)"));
}

}  // namespace
}  // namespace weft::test
