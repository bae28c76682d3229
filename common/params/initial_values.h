#pragma once

#include <span>

#include "proto/plan.pb.h"

namespace weft {

// A parameter's random starting values from element `first` on. They depend on the seed and the parameter's name
// alone, so they are the same however it is cut.
void draw_initial_values(const plan::Plan& plan, int parameter, int64_t first, std::span<float> out);

}  // namespace weft
