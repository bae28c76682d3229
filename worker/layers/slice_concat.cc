// The slice and the concat that users write.
#include "worker/connection/connection.h"
#include "worker/layers/catalog.h"

namespace weft {
namespace {

class Keep final : public Layer {
 public:
  Keep(int dim, Range range, Layout layout) : dim_(dim), range_(range), layout_(layout) {}

  void forward(Call& call, Script& script) const override {
    script.emplace_back(op::Copy{call.outputs[0], call.inputs[0].slice(dim_, range_)});
  }

  void backward(Call& call, Script& script) const override {
    const Tensor& whole = call.input_gradients[0];
    script.emplace_back(op::Copy{whole.slice(dim_, range_), call.output_gradients[0]});
    for (const Range rest : {Range{0, range_.begin}, Range{range_.end, whole.size(dim_)}}) {
      if (rest.empty()) continue;
      const Tensor place = whole.slice(dim_, rest);
      const Tensor zeros(place.shape(), layout_);
      script.emplace_back(op::Sum{zeros, {}});
      script.emplace_back(op::Copy{place, zeros});
    }
  }

 private:
  int dim_;
  Range range_;
  Layout layout_;
};

int read_dimension(const auto& config, const TensorSpec& input) {
  if (!config.has_dimension()) return feature_dimension(input);
  const auto rank = static_cast<int>(input.shape.size());
  const int dim = config.dimension() < 0 ? config.dimension() + rank : config.dimension();
  if (dim >= 1 && dim < rank) return dim;
  throw FieldError(config, "dimension", "dimension is {}, but for {} it must be from 1 to {}, since 0 is the batch",
                   config.dimension(), describe_batch(input.shape), rank - 1);
}

// Its parts may be cut along any other dimension.
LayerDefinition along(int dim, std::shared_ptr<const Layer> layer, const TensorSpec& input, int64_t size) {
  LayerDefinition definition = element_wise(std::move(layer), input);
  definition.output.shape[dim] = size;
  definition.output.field = input.field;
  std::erase_if(definition.shardings, [&](const Sharding& sharding) { return sharding.input == dim; });
  return definition;
}

}  // namespace

LayerDefinition define_slice(const LayerRequest& request) {
  const proto::Slice& config = request.config.slice();
  const TensorSpec& input = request.only_input();
  const int dim = read_dimension(config, input);
  const int64_t size = input.shape[dim];
  const auto from_start = [&](int64_t index) { return index < 0 ? index + size : index; };
  const Range range{from_start(config.begin()), config.has_end() ? from_start(config.end()) : size};
  if (range.begin < 0 || range.end > size || range.end <= range.begin) {
    request.refuse("would keep from {} to before {}, but must keep a stretch of the {} in dimension {} of {}",
                   range.begin, range.end, size, dim, describe_batch(input.shape));
  }
  return along(dim, std::make_shared<Keep>(dim, range, input.layout), input, range.size());
}

LayerDefinition define_concat(const LayerRequest& request) {
  if (request.inputs.size() < 2) request.refuse(R"(needs two inputs or more, such as input: ["a", "b"])");
  // Images that come straight from the data are not channels-last yet.
  const auto images = std::ranges::find(request.inputs, Layout::kChannelsLast, &TensorSpec::layout);
  TensorSpec first = images != request.inputs.end() ? *images : request.inputs.front();
  const int dim = read_dimension(request.config.concat(), first);
  int64_t size = 0;
  for (const TensorSpec& input : request.inputs) {
    Shape expected = first.shape;
    if (input.shape.size() == expected.size()) size += expected[dim] = input.shape[dim];
    if (input.field != first.field) first.field = nullptr;
    if (input.shape == expected) continue;
    throw FieldError(request.config, "input", "{} needs inputs that differ only in dimension {}, but has {} and {}",
                     request.title, dim, describe_batch(first.shape), describe_batch(input.shape));
  }
  return along(dim, make_concat(dim), first, size);
}

}  // namespace weft
