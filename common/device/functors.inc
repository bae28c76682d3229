// Element-wise maths, written once for every device.
//
// A back end includes this inside its own namespace, after defining:
//   V             one float or a vector of them, with + - * / and <
//   WEFT_FUNCTOR  the attributes of an inlined device function
//   splat(float), select(condition, V, V), square_root(V), exponential(V), hyperbolic_tangent(V)

template <Activation kKind>
WEFT_FUNCTOR V activate(V x) {
  // Written so that NaN comes through.
  if constexpr (kKind == Activation::kRelu) return select(x < splat(0), splat(0), x);
  if constexpr (kKind == Activation::kSigmoid) {
    // exp(-|x|) cannot overflow.
    const V small = exponential(select(x < splat(0), x, splat(0) - x));
    return select(x < splat(0), small, splat(1)) / (splat(1) + small);
  }
  if constexpr (kKind == Activation::kTanh) return hyperbolic_tangent(x);
  return x;
}

// The gradient at an activation's input, from the gradient at its output and the output y itself.
template <Activation kKind>
WEFT_FUNCTOR V activation_gradient(V gradient, V y) {
  if constexpr (kKind == Activation::kRelu) return select(splat(0) < y, gradient, splat(0));
  if constexpr (kKind == Activation::kSigmoid) return gradient * y * (splat(1) - y);
  if constexpr (kKind == Activation::kTanh) return gradient * (splat(1) - y * y);
  return gradient;
}

// Each `updated` returns the new weight and changes the rule's state in place.

WEFT_FUNCTOR V updated(const rule::Sgd& sgd, const UpdateScalars& step, V weight, V gradient, V* /*state*/) {
  return weight - splat(step.learning_rate) * (gradient + splat(sgd.weight_decay) * weight);
}

WEFT_FUNCTOR V updated(const rule::Momentum& sgd, const UpdateScalars& step, V weight, V gradient, V* state) {
  const V decayed = gradient + splat(sgd.weight_decay) * weight;
  const V velocity = splat(sgd.momentum) * state[0] + decayed;
  state[0] = velocity;
  return weight - splat(step.learning_rate) * (sgd.nesterov ? decayed + splat(sgd.momentum) * velocity : velocity);
}

WEFT_FUNCTOR V updated(const rule::AdamW& adam, const UpdateScalars& step, V weight, V gradient, V* state) {
  state[0] = state[0] + splat(adam.mean_rate) * (gradient - state[0]);
  state[1] = state[1] + splat(adam.square_rate) * (gradient * gradient - state[1]);
  const V denominator = square_root(state[1]) * splat(step.root_correction) + splat(adam.epsilon);
  return weight * splat(1 - step.learning_rate * adam.weight_decay) -
         splat(step.learning_rate * step.mean_correction) * (state[0] / denominator);
}
