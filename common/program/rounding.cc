#include "common/program/rounding.h"

#include <unordered_map>

namespace weft {
namespace {

Range bytes_of(const Tensor& dense) { return {dense.offset(), dense.offset() + static_cast<int64_t>(dense.bytes())}; }

// What is rounded for a factor's sake. The slices of a wider tensor share one copy of it.
Tensor region_of(const Tensor& factor) { return factor.extent() == factor.count() ? factor : factor.whole_storage(); }

// The rounded copies that are still true.
class Roundings {
 public:
  // The copy, viewed as the tensor is; or "none".
  Tensor find(const Tensor& tensor) {
    const Tensor region = region_of(tensor);
    for (const auto& [bytes, copy] : by_storage_[tensor.storage().get()]) {
      if (bytes == bytes_of(region)) return tensor.in_copy(region, copy);
    }
    return {};
  }

  Tensor make(const Tensor& tensor, Script& script) {
    const Tensor region = region_of(tensor);
    const Tensor copy({region.count()}, Layout::kRowMajor, DataType::kBFloat16);
    script.emplace_back(op::Copy{copy, region.viewed_as(copy.shape())});
    by_storage_[tensor.storage().get()].emplace_back(bytes_of(region), copy);
    return find(tensor);
  }

  // What lasts is dense, and a temporary is not written once it has been read.
  void forget(const Tensor& written) {
    std::erase_if(by_storage_[written.storage().get()],
                  [&](const auto& entry) { return !intersect(entry.first, bytes_of(written)).empty(); });
  }

 private:
  std::unordered_map<const Storage*, std::vector<std::pair<Range, Tensor>>> by_storage_;
};

bool takes_rounded_factors(Operation operation, const Device& device) {
  const std::vector<Tensor*> factors = factors_of(operation);
  for (Tensor* factor : factors) *factor = Tensor::like(*factor, DataType::kBFloat16);
  return !factors.empty() && device.accepts(operation);
}

}  // namespace

void share_roundings(Script& script, const Device& device) {
  Script result;
  Roundings roundings;
  for (Instruction& instruction : script) {
    auto* operation = std::get_if<Operation>(&instruction);
    if (operation != nullptr && takes_rounded_factors(*operation, device)) {
      for (Tensor* factor : factors_of(*operation)) {
        const Tensor known = roundings.find(*factor);
        *factor = known ? known : roundings.make(*factor, result);
      }
    }
    // A ReLU's gradient needs only signs, so its exact output need not be kept beside the copy.
    if (auto* gate = operation_as<op::ActivationGradient>(instruction); gate && gate->kind == Activation::kRelu) {
      op::ActivationGradient rounded = *gate;
      rounded.y = roundings.find(gate->y);
      if (rounded.y && device.accepts(rounded)) *gate = rounded;
    }
    for (const Tensor* written : operands_of(instruction).writes) roundings.forget(*written);
    result.push_back(std::move(instruction));
  }
  script = std::move(result);
}

}  // namespace weft
