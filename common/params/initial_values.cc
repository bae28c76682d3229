#include "common/params/initial_values.h"

#include <algorithm>

#include "common/random.h"

namespace weft {

void draw_initial_values(const plan::Plan& plan, int parameter, int64_t first, std::span<float> out) {
  const plan::Parameter& spec = plan.parameters(parameter);
  if (spec.init_bound() == 0) {
    std::ranges::fill(out, 0.0F);
  } else {
    RandomStream(plan.seed(), spec.name()).uniform(first, static_cast<float>(spec.init_bound()), out);
  }
}

}  // namespace weft
