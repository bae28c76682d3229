#include "worker/connection/connection.h"

namespace weft {
namespace {

// Calls visit(part, its place in the whole). A short batch can leave parts empty.
template <class Visit>
void for_each_part(const Tensor& whole, std::vector<Tensor>& parts, int dim, const Visit& visit) {
  int64_t begin = 0;
  for (Tensor& part : parts) {
    const Range range{begin, begin + part.size(dim)};
    begin = range.end;
    if (!range.empty()) visit(part, whole.slice(dim, range));
  }
}

void cut(const Tensor& whole, std::vector<Tensor>& parts, int dim, Script& script) {
  for_each_part(whole, parts, dim, [&](Tensor& part, const Tensor& place) {
    if (part.laid_out_like(place)) {
      part = part.moved_to(place);
    } else {
      script.emplace_back(op::Copy{part, place});
    }
  });
}

// Where layout allows, the optimiser has each part produced in its place, and the copy goes.
void join(const Tensor& whole, std::vector<Tensor>& parts, int dim, Script& script) {
  for_each_part(whole, parts, dim,
                [&](const Tensor& part, const Tensor& place) { script.emplace_back(op::Copy{place, part}); });
}

class Slice final : public Layer {
 public:
  explicit Slice(int dim) : dim_(dim) {}
  void forward(Call& call, Script& script) const override { cut(call.inputs[0], call.outputs, dim_, script); }
  void backward(Call& call, Script& script) const override {
    join(call.input_gradients[0], call.output_gradients, dim_, script);
  }

 private:
  int dim_;
};

class Concat final : public Layer {
 public:
  explicit Concat(int dim) : dim_(dim) {}
  void forward(Call& call, Script& script) const override { join(call.outputs[0], call.inputs, dim_, script); }
  void backward(Call& call, Script& script) const override {
    std::vector<Tensor> parts = call.input_gradients;
    for (size_t i = 0; i < parts.size(); ++i) {
      // An input that needs no gradient still takes up its place.
      if (!parts[i]) parts[i] = Tensor::like(call.inputs[i]);
    }
    cut(call.output_gradients[0], parts, dim_, script);
    call.input_gradients = parts;
  }

 private:
  int dim_;
};

}  // namespace

std::shared_ptr<const Layer> make_slice(int dim) { return std::make_shared<Slice>(dim); }
std::shared_ptr<const Layer> make_concat(int dim) { return std::make_shared<Concat>(dim); }

}  // namespace weft
