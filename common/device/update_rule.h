#pragma once

#include <variant>

namespace weft {

// Each updater's constants, and how many numbers of state it keeps for a weight. functors.inc has the maths.
namespace rule {

struct Sgd {
  static constexpr int kSlots = 0;
  float weight_decay;
};

struct Momentum {
  static constexpr int kSlots = 1;
  float momentum;
  float weight_decay;
  bool nesterov;
};

struct AdamW {
  static constexpr int kSlots = 2;
  // 1 - beta1 and 1 - beta2, subtracted in double precision.
  float mean_rate;
  float square_rate;
  float epsilon;
  float weight_decay;
};

}  // namespace rule

using UpdateRule = std::variant<rule::Sgd, rule::Momentum, rule::AdamW>;
constexpr int kMaxUpdateSlots = 2;

// What changes from step to step. It lives in device memory, so that a step can be replayed unchanged.
struct UpdateScalars {
  float learning_rate;
  // Adam's 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t).
  float mean_correction;
  float root_correction;
};

}  // namespace weft
