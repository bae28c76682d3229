#include "worker/runtime/pacing.h"

#include <numeric>

#include "common/clock.h"
#include "common/job/job_file.h"
#include "common/params/updater.h"
#include "worker/plan/pace.h"
#include "worker/plan/planner.h"
#include "worker/runtime/feeder.h"

namespace weft {
namespace {

// For each core, in one timed step.
constexpr double kMostFlops = 12e9;
constexpr double kMostBytes = 500e6;
constexpr int kCoresOfACard = 64;
// Longer than a control group's period, so that a worker which is throttled or shares its cores is seen to be slow.
constexpr std::chrono::milliseconds kLeastTime{150};
constexpr int kLeastRounds = 2;

// One program, and the least time that each of its calls has taken.
struct Trial {
  Trial(Script script, Machine& machine, Cache cache)
      : program(std::move(script), machine, cache), least(program.size(), INFINITY) {}

  Program program;
  std::vector<double> least;
};

// By layer, but for the updates.
struct Times {
  std::vector<double> forward, backward;
  double updates = 0;
};

// As where gradients come from two workers, which also keeps each update out of the product before it.
Script with_two_shares(Script script) {
  for (Instruction& instruction : script) {
    auto* update = operation_as<op::Update>(instruction);
    if (update != nullptr && !update->rows.ids) update->shares.push_back(update->shares.front());
  }
  return script;
}

// Runs the whole net on one worker, with weights of zero.
class Stopwatch {
 public:
  Stopwatch(proto::Job job, const JobData& data, int64_t samples)
      : job_(std::move(job)), data_(data), graph_(build_graph(job_, data.shape)) {
    graph_.batch_size = samples;
    for (GraphLayer& layer : graph_.layers) layer.partition_from = layer.workers_from = nullptr;
    job_.clear_cluster();
    plan_ = make_plan(job_, graph_, data.shape, plain_strategy(job_.cluster()));
  }

  plan::Pace measure(Machine& machine) const {
    WorkerScripts scripts(graph_, plan_, 0, machine.arena());
    const int64_t many = plan_.batch_size();
    const int64_t few = ceil_div(many, 8);
    std::array trials{Trial(scripts.write(Mode::kTrain, many), machine, cache_of(job_)),
                      Trial(with_two_shares(scripts.write(Mode::kTrain, many)), machine, cache_of(job_)),
                      Trial(with_two_shares(scripts.write(Mode::kTrain, few)), machine, cache_of(job_))};
    machine.allocate();
    const double slowness = run(trials, scripts, machine);
    const auto [fused, large, small] =
        std::array{by_layer(trials[0], slowness), by_layer(trials[1], slowness), by_layer(trials[2], slowness)};

    const auto fit = [&](double for_many, double for_few, plan::Pace::Time& time) {
      const double slope = many > few ? (for_many - for_few) / static_cast<double>(many - few) : for_many;
      time.set_per_sample(std::clamp(slope, 0.0, for_many / static_cast<double>(many)));
      time.set_fixed(for_many - time.per_sample() * static_cast<double>(many));
    };
    plan::Pace pace;
    double weights = 0;
    for (const plan::Parameter& parameter : plan_.parameters()) weights += whole_updates(parameter);
    pace.set_update(std::min(large.updates, small.updates) / std::max(weights, 1.0));
    // Only dense weights are fused, and they are nearly all of a net in which that matters.
    const double saved_share = std::max(0.0, 1 - fused.updates / std::max(large.updates, 1e-12));
    for (size_t layer = 0; layer < graph_.layers.size(); ++layer) {
      plan::Pace::Layer& times = *pace.add_layers();
      fit(std::min(large.forward[layer], fused.forward[layer]), small.forward[layer], *times.mutable_forward());
      fit(large.backward[layer], small.backward[layer], *times.mutable_backward());
      if (graph_.layers[layer].type != "dense") continue;
      const double update = pace.update() * whole_updates(plan_.parameters(graph_.layers[layer].parameters.front()));
      times.set_fusion_saving(std::max(0.0, large.backward[layer] + saved_share * update - fused.backward[layer]));
    }
    return pace;
  }

 private:
  static double whole_updates(const plan::Parameter& parameter) {
    const plan::Treatment& treatment = parameter.treatment();
    return takes_shares(treatment) && treatment.rows_per_sample() == 0
               ? static_cast<double>(element_count(to_shape(parameter.shape())))
               : 0;
  }

  // Returns how much longer a round takes on average than its calls do at best.
  double run(std::span<Trial> trials, WorkerScripts& scripts, Machine& machine) const {
    Feeder feeder(graph_, plan_, scripts, machine.device());
    Loader loader(data_.train, feeder.settings(data_.train, {0, kMaxElements}, /*shuffled=*/false), machine.device());
    scripts.shard().begin_step(machine.device(), update_scalars(job_.updater(), 0, 1, 0));
    const auto time = [&](Trial& trial) {
      machine.channels().throw_if_aborted();
      feeder.feed(loader.next(), 0);
      std::ranges::transform(trial.least, trial.program.time(0), trial.least.begin(), std::ranges::min);
    };
    // For whatever is done only once.
    for (Trial& trial : trials) time(trial);
    const Clock::time_point start = Clock::now();
    int rounds = 0;
    for (; rounds < kLeastRounds || Clock::now() - start < kLeastTime; ++rounds) std::ranges::for_each(trials, time);
    double best = 0;
    for (const Trial& trial : trials) best += std::reduce(trial.least.begin(), trial.least.end());
    return seconds_since(start) / rounds / best;
  }

  Times by_layer(const Trial& trial, double slowness) const {
    Times times{std::vector<double>(graph_.layers.size()), std::vector<double>(graph_.layers.size())};
    // What follows the backward pass is mostly the updating of tables by row.
    const auto table =
        std::ranges::find_if(graph_.layers, [](const GraphLayer& layer) { return layer.definition.reads_ids; });
    for (size_t call = 0; call < trial.least.size(); ++call) {
      const auto& [use, name, mark] = trial.program.label(call);
      const double seconds = trial.least[call] * slowness;
      if (use == Use::kUpdating) {
        times.updates += seconds;
      } else if (mark.stage == Mark::kNoStage) {
        times.backward[table == graph_.layers.end() ? graph_.main_loss() : table - graph_.layers.begin()] += seconds;
      } else {
        (mark.backward ? times.backward : times.forward)[plan_.parts(mark.stage).layer()] += seconds;
      }
    }
    return times;
  }

  proto::Job job_;
  const JobData& data_;
  Graph graph_;
  plan::Plan plan_;
};

// As many as the time and the memory allow, which may be none.
int64_t samples_to_time(const Graph& graph, const proto::Updater& updater, int threads, uint64_t memory) {
  double weights = 0;
  for (const plan::Parameter& parameter : graph.parameters)
    weights += static_cast<double>(element_count(to_shape(parameter.shape())));
  // Generously, for what layers keep and for the gradients.
  double sample_bytes = 0;
  for (const GraphLayer& layer : graph.layers) {
    for (const int input : layer.inputs)
      sample_bytes += static_cast<double>(graph.output_of(input).sample_size() * 2 * sizeof(float));
  }
  const double spare = std::min(kMostBytes * threads, static_cast<double>(memory) / 2) -
                       weights * (2 + state_slots(update_rule(updater))) * sizeof(float);
  return static_cast<int64_t>(
      std::clamp(std::min(kMostFlops * threads / (flops_per_step(graph) / static_cast<double>(graph.batch_size) + 1),
                          spare / sample_bytes),
                 0.0, static_cast<double>(graph.batch_size)));
}

Rates measure_rates(Machine& machine) {
  const JobFile file = JobFile::from_text(R"(batch_size: 128 steps: 1 updater { sgd {} }
      data { train { random { shape: 1024 classes: 2 samples: 128 } } }
      net { layer { sequential { repeat: 3 layer { dense { units: 1024 } } } } layer { softmax_loss {} } })",
                                          "");
  const proto::Job& job = file.job();
  const JobData data = read_job_data(job, nullptr);
  const plan::Pace pace = Stopwatch(job, data, job.batch_size()).measure(machine);
  // The middle layer has both of its gradients.
  const auto samples = static_cast<double>(job.batch_size());
  return {
      6 * build_graph(job, data.shape).layers[1].definition.products * samples / seconds_for(pace.layers(1), samples),
      update_traffic(job.updater(), 2) / pace.update()};
}

}  // namespace

plan::Pace measure_pace(const wire::Assignment& assignment, const JobData& data, std::unique_ptr<Device> device,
                        Channels& channels) {
  const proto::Job& job = assignment.job();
  Machine machine(std::move(device), channels);
  const Graph graph = build_graph(job, data.shape);
  const plan::Node& node = assignment.plan().nodes(assignment.node());
  const int64_t samples = samples_to_time(graph, job.updater(), node.has_card() ? kCoresOfACard : node.threads(),
                                          assignment.probe().memory());
  // One sample alone would not tell fixed costs from the others.
  if (samples < std::min<int64_t>(2, graph.batch_size))
    return estimate_pace(graph, job.updater(), measure_rates(machine));
  return Stopwatch(job, data, samples).measure(machine);
}

}  // namespace weft
