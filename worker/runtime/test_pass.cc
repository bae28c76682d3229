#include "worker/runtime/test_pass.h"

#include "worker/runtime/tally.h"

namespace weft {

wire::Report::Test TestPass::measure(const Dataset& data, const proto::Evaluation& settings,
                                     const std::function<void(const Loader::Batch&)>& run) const {
  const int64_t batches = ceil_div(data.samples(), plan.batch_size());
  Loader loader(data, feeder.settings(data, {0, batches}, false), device);
  const LossSpec& main_loss = *graph.layers[graph.main_loss()].definition.loss;
  wire::Report::Test result;
  Tally tally(main_loss, settings, result);
  std::vector<float> totals(scripts.loss_totals().count());
  std::vector<op::Verdict> verdicts(scripts.verdicts() ? scripts.verdicts().bytes() / sizeof(op::Verdict) : 0);
  // By this worker's part of a loss.
  std::vector<double> sums(scripts.losses().size());
  std::vector<double> counts(sums.size());
  for (int64_t index = 0; index < batches; ++index) {
    const Loader::Batch& batch = loader.next();
    run(batch);
    if (!totals.empty()) device.download(totals.data(), scripts.loss_totals());
    if (!verdicts.empty()) device.download(verdicts.data(), scripts.verdicts());
    device.synchronize();
    for (size_t at = 0; at < totals.size(); ++at) sums[at % sums.size()] += totals[at];
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += batch.counts[i];
    const Range rows = scripts.judged_rows();
    for (int64_t pass = 0; !verdicts.empty() && pass * plan.micro_batch_size() < batch.samples; ++pass) {
      const int64_t judged = intersect(rows, Range{0, batch.samples - pass * plan.micro_batch_size()}).size();
      tally.add(std::span(verdicts).subspan(pass * rows.size() * main_loss.targets, judged * main_loss.targets));
    }
  }
  for (size_t i = 0; i < sums.size(); ++i)
    result.set_loss(result.loss() + (counts[i] > 0 ? feeder.loss(i).weight * sums[i] / counts[i] : 0));
  return result;
}

}  // namespace weft
