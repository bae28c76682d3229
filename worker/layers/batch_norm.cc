#include <numeric>

#include "worker/layers/catalog.h"

namespace weft {
namespace {

constexpr size_t kWeight = 0, kBias = 1, kMean = 2, kVariance = 3;

Tensor row_of(const Tensor& matrix, int64_t row) { return matrix.slice(0, {row, row + 1}); }

// Statistics are taken over each *group* of samples, whose parts may lie on several workers.
class BatchNorm final : public Layer {
 public:
  BatchNorm(float epsilon, int64_t group_size, bool frozen)
      : epsilon_(epsilon), group_size_(group_size), frozen_(frozen) {}

  void forward(Call& call, Script& script) const override {
    if (frozen_ || !call.training) {
      script.emplace_back(op::NormaliseChannels{all_rows(call, call.outputs[0]), by_stored(call), call.weights[kBias]});
      return;
    }
    for (const Group& group : groups_of(call)) {
      Tensor moments({2, channels(call)});
      script.emplace_back(op::ChannelMoments{moments, group.rows_of(call, call.inputs[0])});
      if (const std::vector<Tensor> parts = group.gather(call, moments, 0, script); parts.size() > 1) {
        moments = Tensor::like(moments);
        script.emplace_back(op::PoolMoments{moments, parts, group.samples});
      }
      call.saved.push_back(moments);
      script.emplace_back(op::NormaliseChannels{group.rows_of(call, call.outputs[0]), by_moments(call, group, moments),
                                                call.weights[kBias]});
    }
  }

  void backward(Call& call, Script& script) const override {
    if (frozen_) {
      script.emplace_back(op::NormaliseChannelsGradient{
          all_rows(call, call.input_gradients[0]), all_rows(call, call.output_gradients[0]), {}, by_stored(call), 1});
      return;
    }
    std::array<std::vector<Tensor>, 4> terms;
    auto moments = call.saved.begin();
    for (const Group& group : groups_of(call)) {
      const op::ChannelScaling scaling = by_moments(call, group, *moments++);
      const Tensor gradient = group.rows_of(call, call.output_gradients[0]);
      const int64_t rows =
          scaling.in.size(0) / group.own.size() * std::reduce(group.samples.begin(), group.samples.end());
      Tensor sums({2, channels(call)});
      script.emplace_back(op::ChannelGradientSums{sums, gradient, scaling});
      for (const size_t parameter : {kWeight, kBias}) terms[parameter].push_back(row_of(sums, parameter));
      if (call.input_gradients[0]) {
        if (const std::vector<Tensor> parts = group.gather(call, sums, 1, script); parts.size() > 1) {
          sums = Tensor::like(sums);
          script.emplace_back(op::Sum{sums, parts});
        }
        script.emplace_back(
            op::NormaliseChannelsGradient{group.rows_of(call, call.input_gradients[0]), gradient, sums, scaling, rows});
      }
      // The running statistics follow the groups' mean. Their variance is the unbiased one.
      const float part = static_cast<float>(group.own.size()) / static_cast<float>(call.whole[0]);
      const float unbiased = static_cast<float>(rows) / static_cast<float>(std::max<int64_t>(rows - 1, 1));
      script.emplace_back(
          op::Activate{terms[kMean].emplace_back(Shape{channels(call)}), scaling.mean, Activation::kScale, {part}});
      script.emplace_back(op::Activate{terms[kVariance].emplace_back(Shape{channels(call)}),
                                       scaling.variance,
                                       Activation::kScale,
                                       {part * unbiased}});
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      if (call.weight_gradients[i]) script.emplace_back(op::Sum{call.weight_gradients[i], terms[i]});
    }
  }

 private:
  struct Group {
    // This call's samples in it, counted from its own first.
    Range own;
    // Who has a part of it, and how many samples.
    std::vector<int> workers;
    std::vector<int64_t> samples;

    Tensor rows_of(const Call& call, const Tensor& tensor) const { return all_rows(call, tensor.slice(0, own)); }
    std::vector<Tensor> gather(const Call& call, const Tensor& tensor, int phase, Script& script) const {
      return all_gather(script, tensor, Traffic::kStatistics, 2 * call.layer + phase, call.worker, workers);
    }
  };

  std::vector<Group> groups_of(const Call& call) const {
    std::vector<Group> groups;
    const Range own = call.box[0];
    for (int64_t first = own.begin / group_size_ * group_size_; first < own.end; first += group_size_) {
      const Range samples{first, first + group_size_};
      const Range shared = intersect(samples, own);
      Group& group = groups.emplace_back(Range{shared.begin - own.begin, shared.end - own.begin});
      for (const Call::Sibling& sibling : call.siblings) {
        if (intersect(samples, sibling.samples).empty()) continue;
        group.workers.push_back(sibling.worker);
        group.samples.push_back(intersect(samples, sibling.samples).size());
      }
    }
    return groups;
  }

  static int64_t channels(const Call& call) { return call.weights[kWeight].count(); }
  static Tensor all_rows(const Call& call, const Tensor& tensor) { return tensor.rows(channels(call)); }

  op::ChannelScaling by_stored(const Call& call) const {
    return {all_rows(call, call.inputs[0]), call.weights[kMean], call.weights[kVariance], call.weights[kWeight],
            epsilon_};
  }

  op::ChannelScaling by_moments(const Call& call, const Group& group, const Tensor& moments) const {
    return {group.rows_of(call, call.inputs[0]), row_of(moments, 0), row_of(moments, 1), call.weights[kWeight],
            epsilon_};
  }

  float epsilon_;
  int64_t group_size_;
  bool frozen_;
};

}  // namespace

LayerDefinition define_batch_norm(const LayerRequest& request) {
  const proto::BatchNorm& config = request.config.batch_norm();
  check_number(config, "epsilon", 1e-30);
  check_number(config, "momentum", 0, 1);
  check_number(config, "group_size", 1, kMaxElements);
  const Shape& shape = request.only_input().shape;
  const TensorSpec output{shape, shape.size() == 4 ? Layout::kChannelsLast : Layout::kRowMajor};
  const int features = feature_dimension(output);
  const int64_t channels = shape[features];
  const int64_t group_size = config.has_group_size() ? std::min(config.group_size(), shape[0]) : shape[0];
  if (!request.frozen && element_count(shape) / shape[0] * group_size == channels) {
    request.refuse(
        "would see one number for each feature, and turn it into zero; use a larger batch or group_size, or "
        "layer_norm");
  }
  LayerDefinition definition{
      .layer = std::make_shared<BatchNorm>(static_cast<float>(config.epsilon()), group_size, request.frozen),
      .output = output,
      .input_layout = output.layout,
      .parameters = {scale_spec("weight", channels), bias_spec("bias", channels), bias_spec("running_mean", channels),
                     scale_spec("running_var", channels)},
      .shardings = by_batch(4),
      .samples_together = request.frozen ? 0 : group_size};
  for (const size_t statistic : {kMean, kVariance}) {
    definition.parameters[statistic].role = ParameterSpec::Role::kAverage;
    definition.parameters[statistic].average_rate = config.momentum();
  }
  for (const auto name : {proto::Partition::OUTPUT, proto::Partition::INPUT}) {
    definition.shardings.push_back({name, features, features, {0, 0, 0, 0}});
  }
  return definition;
}

}  // namespace weft
