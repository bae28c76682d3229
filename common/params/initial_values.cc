#include "common/params/initial_values.h"

#include <algorithm>

#include "common/random.h"
#include "common/tensor/shape.h"

namespace weft {

void draw_initial_values(const plan::Plan& plan, int parameter, int64_t first, std::span<float> out) {
  const plan::Parameter& spec = plan.parameters(parameter);
  const proto::Init& init = spec.init();
  const RandomStream stream(plan.seed(), spec.name());
  if (init.has_uniform()) {
    stream.uniform(first, static_cast<float>((init.uniform().high() - init.uniform().low()) / 2), out);
    const auto middle = static_cast<float>((init.uniform().high() + init.uniform().low()) / 2);
    for (float& value : out) value += middle;
  } else if (init.has_gaussian()) {
    stream.normal(first, out);
    for (float& value : out) value = static_cast<float>(init.gaussian().mean() + init.gaussian().std() * value);
  } else {
    std::ranges::fill(out, static_cast<float>(init.constant().value()));
  }
  const Range ones = intersect(Range{spec.ones_begin(), spec.ones_end()}, Range{first, first + std::ssize(out)});
  for (int64_t element = ones.begin; element < ones.end; ++element) out[element - first] = 1;
}

}  // namespace weft
