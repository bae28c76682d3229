#include "worker/runtime/feeder.h"

namespace weft {

Feeder::Feeder(const Graph& graph, const plan::Plan& plan, const WorkerScripts& scripts, Device& device)
    : graph_(graph), plan_(plan), scripts_(scripts), device_(device), scales_(scripts.losses().size()) {}

Loader::Settings Feeder::settings(const Dataset& data, Range batches, bool shuffled) const {
  Loader::Settings settings{plan_.batch_size(), plan_.micro_batch_size(), batches,
                            shuffled ? Loader::Order::kShuffled : Loader::Order::kAsStored, plan_.seed()};
  if (data.is_text && graph_.carries_state()) settings.order = Loader::Order::kInStreams;
  for (const WorkerScripts::Feed& feed : scripts_.feeds()) settings.feeds.push_back(feed.source);
  for (size_t i = 0; i < scales_.size(); ++i) {
    // Only then must a worker read the labels of other workers' samples.
    const bool counts_differ =
        plan_.data().fields(loss(i).field).lowest().value() < 0 || !loss(i).class_weights.empty() || data.padding;
    settings.counters.push_back(
        {loss(i).field, loss(i).kind == LossSpec::Kind::kClasses && counts_differ, loss(i).class_weights});
  }
  return settings;
}

void Feeder::feed(const Loader::Batch& batch, int64_t step) {
  step_ = step;
  device_.upload(scripts_.step(), &step_);
  for (size_t i = 0; i < scales_.size(); ++i)
    scales_[i] = batch.counts[i] > 0 ? static_cast<float>(1 / batch.counts[i]) : 0;
  if (!scales_.empty()) device_.upload(scripts_.loss_scales(), scales_.data());
  for (size_t i = 0; i < batch.feeds.size(); ++i) {
    const Tensor& tensor = scripts_.feeds()[i].tensor;
    if (device_.shares_host_memory()) {
      tensor.storage()->address = batch.feeds[i].get();
      tensor.storage()->lender = batch.feeds[i];
    } else if (!batch.docks.empty()) {
      batch.docks[i]->upload(tensor);
    } else {
      device_.upload(tensor, batch.feeds[i].get());
    }
  }
}

}  // namespace weft
