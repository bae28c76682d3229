#include "worker/runtime/inference.h"

#include <numeric>

#include "worker/plan/planner.h"
#include "worker/runtime/test_pass.h"

namespace weft {
namespace {

// Enough to keep the kernels busy, and few enough for a layer's output to stay in the cache.
int64_t batch_size_for(const TrainedNet& net, bool predicts) {
  // Each row carries its own state, so the batch is part of the result. Predictions follow a text from end to end.
  if (net.graph.carries_state()) return predicts && net.job.data().train().has_text() ? 1 : net.graph.batch_size;
  constexpr int64_t kNumbersInOutput = int64_t{1} << 21;
  constexpr int64_t kMostSamples = 1024;
  int64_t widest = 1;
  for (const GraphLayer& layer : net.graph.layers) {
    for (const int input : layer.inputs) widest = std::max(widest, net.graph.output_of(input).sample_size());
  }
  return std::clamp<int64_t>(kNumbersInOutput / widest, 1, kMostSamples);
}

Graph unplaced(Graph graph, int64_t batch_size) {
  graph.batch_size = batch_size;
  for (GraphLayer& layer : graph.layers) layer.partition_from = layer.workers_from = nullptr;
  return graph;
}

plan::Plan plan_alone(const Graph& graph, plan::DataShape data, int64_t samples) {
  data.set_test_samples(samples);
  // A rule without state, so that none is reserved.
  proto::Job job;
  job.mutable_updater()->mutable_sgd();
  return make_plan(job, graph, data, plain_strategy(job.cluster()));
}

}  // namespace

Inference::Inference(const TrainedNet& net, int64_t samples, std::optional<int> shown, std::unique_ptr<Device> device)
    : Inference(net, samples, shown ? std::optional<WorkerScripts::Shown>({*shown}) : std::nullopt, {},
                std::move(device)) {}

Inference::Inference(const TrainedNet& net, int shown, const std::set<int64_t>& stretches,
                     std::unique_ptr<Device> device)
    : Inference(net, 1, {{shown, true}}, stretches, std::move(device)) {}

Inference::Inference(const TrainedNet& net, int64_t samples, std::optional<WorkerScripts::Shown> shown,
                     const std::set<int64_t>& stretches, std::unique_ptr<Device> device)
    : evaluation_(net.job.evaluate()),
      graph_(unplaced(net.graph, std::min(samples, batch_size_for(net, shown.has_value())))),
      plan_(plan_alone(graph_, net.data, samples)),
      network_(make_thread_network()),
      port_(network_->open("alone", [](auto&&...) {})),
      channels_(*port_, 1, 0, {{"alone", "alone"}}, 1),
      machine_(std::move(device), channels_),
      scripts_(graph_, plan_, 0, machine_.arena(), shown),
      feeder_(graph_, plan_, scripts_, machine_.device()),
      forget_(scripts_.forget_script(Mode::kTest), machine_) {
  for (const auto& [mode, size] : step_kinds(plan_)) {
    if (mode == Mode::kTest && stretches.empty()) programs_.try_emplace(size, scripts_.write(mode, size), machine_);
  }
  for (const int64_t steps : stretches) programs_.try_emplace(steps, scripts_.write_stretch(steps), machine_);
  machine_.allocate();
  load(net.weights);
  if (shown) output_ = machine_.device().allocate_staging(scripts_.output().bytes());
}

void Inference::load(const std::map<std::string, Array>& weights) {
  constexpr int64_t kNumbersAtOnce = int64_t{1} << 18;
  Device& device = machine_.device();
  const Memory buffer = device.allocate_staging(kNumbersAtOnce * sizeof(float));
  for (int piece = 0; piece < plan_.pieces_size(); ++piece) {
    const plan::Parameter& parameter = plan_.parameters(plan_.pieces(piece).parameter());
    if (!is_in_model(parameter)) continue;
    // With one worker, a piece is its whole parameter.
    const Array& array = weights.at(parameter.name());
    const int64_t count = element_count(array.shape);
    const Tensor value = scripts_.weights().value(piece).viewed_as({count});
    for (int64_t first = 0; first < count; first += kNumbersAtOnce) {
      const Range range{first, std::min(first + kNumbersAtOnce, count)};
      array.read(first, std::span(reinterpret_cast<float*>(buffer.get()), range.size()));
      device.upload(value.slice(0, range), buffer.get());
      device.synchronize();
    }
  }
}

void Inference::run(const Loader::Batch& batch) {
  feeder_.feed(batch, 0);
  programs_.at(batch.samples).run(0);
}

void Inference::predict(const Dataset& data, const std::function<void(int64_t, std::span<const float>)>& take) {
  Loader loader(data, feeder_.settings(data, {0, ceil_div(data.samples(), plan_.batch_size())}, false),
                machine_.device());
  for (int64_t first = 0; first < data.samples(); first += plan_.batch_size()) {
    const Loader::Batch& batch = loader.next();
    run(batch);
    take(first, fetch_output(batch.samples));
  }
}

std::span<const float> Inference::advance(const Dataset& data, int64_t time, int64_t steps) {
  std::vector<int32_t> times(steps);
  std::ranges::iota(times, static_cast<int32_t>(time));
  machine_.device().upload(scripts_.times().slice(0, {0, steps}), times.data());
  Loader loader(data, feeder_.settings(data, {0, 1}, false), machine_.device());
  feeder_.feed(loader.next(), 0);
  programs_.at(steps).run(0);
  return fetch_output(1);
}

std::span<const float> Inference::fetch_output(int64_t samples) {
  const Tensor output = scripts_.output().slice(0, {0, samples});
  machine_.device().download(output_.get(), output);
  machine_.device().synchronize();
  return {reinterpret_cast<const float*>(output_.get()), static_cast<size_t>(output.count())};
}

wire::Report::Test Inference::test(const Dataset& data) {
  return TestPass{graph_, plan_, scripts_, feeder_, machine_.device()}.measure(
      data, evaluation_, [this](const Loader::Batch& batch) { run(batch); });
}

}  // namespace weft
