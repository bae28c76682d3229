#pragma once

#include <variant>

namespace weft {

// Each updater's constants, and how many numbers of state it keeps for a weight. functors.inc has the maths.
namespace rule {

struct Sgd {
  static constexpr int kSlots = 0;
};

struct Momentum {
  static constexpr int kSlots = 1;
  float momentum;
  bool nesterov;
  float gradient_weight = 1;
};

// A `rate` is 1 minus a decay, subtracted in double precision.
struct Adam {
  static constexpr int kSlots = 2;
  float mean_rate, square_rate, epsilon;
};

struct Adamax {
  static constexpr int kSlots = 2;
  float mean_rate, peak_decay, epsilon;
};

// Adagrad keeps and adds all of the squares, and RMSprop a running mean.
struct RootOfSquares {
  static constexpr int kSlots = 1;
  float kept, added, epsilon;
};

struct RmsPropMomentum {
  static constexpr int kSlots = 2;
  RootOfSquares root;
  float momentum;
};

struct Adadelta {
  static constexpr int kSlots = 2;
  float rate, epsilon;
};

// Not an updater: the value moves towards what stands in for its gradient.
struct Average {
  static constexpr int kSlots = 0;
  float rate;
};

}  // namespace rule

using UpdateRule = std::variant<rule::Sgd, rule::Momentum, rule::Adam, rule::Adamax, rule::RootOfSquares,
                                rule::RmsPropMomentum, rule::Adadelta, rule::Average>;
constexpr int kMaxUpdateSlots = 2;

// What all rules have in common.
struct UpdateSettings {
  float rate_multiplier = 1;
  // This much of the weight joins its gradient; and the weight shrinks by this much of the learning rate.
  float decay = 0, decoupled_decay = 0;
  // Zero for none.
  float clip_norm = 0, clip_value = 0;
};

// What changes from step to step. It lives in device memory, so that a step can be replayed unchanged.
struct UpdateScalars {
  float learning_rate;
  // Adam's 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t).
  float mean_correction;
  float root_correction;
  // Set to one by an update that makes a value or its state NaN or infinite.
  float fault = 0;
};

}  // namespace weft
