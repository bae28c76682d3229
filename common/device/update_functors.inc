// The updaters' maths; see functors.inc.

// Each `direction` returns what the learning rate multiplies, and changes the rule's state in place.
WEFT_FUNCTOR V direction(const rule::Sgd& /*sgd*/, const UpdateScalars& /*step*/, V gradient, V* /*state*/) {
  return gradient;
}

WEFT_FUNCTOR V direction(const rule::Momentum& sgd, const UpdateScalars& /*step*/, V gradient, V* state) {
  gradient = gradient * splat(sgd.gradient_weight);
  state[0] = splat(sgd.momentum) * state[0] + gradient;
  return sgd.nesterov ? gradient + splat(sgd.momentum) * state[0] : state[0];
}

WEFT_FUNCTOR V direction(const rule::Adam& adam, const UpdateScalars& step, V gradient, V* state) {
  state[0] = state[0] + splat(adam.mean_rate) * (gradient - state[0]);
  state[1] = state[1] + splat(adam.square_rate) * (gradient * gradient - state[1]);
  const V denominator = square_root(state[1]) * splat(step.root_correction) + splat(adam.epsilon);
  return splat(step.mean_correction) * state[0] / denominator;
}

WEFT_FUNCTOR V direction(const rule::Adamax& adam, const UpdateScalars& step, V gradient, V* state) {
  state[0] = state[0] + splat(adam.mean_rate) * (gradient - state[0]);
  const V faded = splat(adam.peak_decay) * state[1];
  const V fresh = magnitude(gradient) + splat(adam.epsilon);
  state[1] = select(fresh < faded, faded, fresh);
  return splat(step.mean_correction) * state[0] / state[1];
}

WEFT_FUNCTOR V direction(const rule::RootOfSquares& root, const UpdateScalars& /*step*/, V gradient, V* state) {
  state[0] = splat(root.kept) * state[0] + splat(root.added) * gradient * gradient;
  return gradient / (square_root(state[0]) + splat(root.epsilon));
}

WEFT_FUNCTOR V direction(const rule::RmsPropMomentum& rms, const UpdateScalars& step, V gradient, V* state) {
  state[1] = splat(rms.momentum) * state[1] + direction(rms.root, step, gradient, state);
  return state[1];
}

WEFT_FUNCTOR V direction(const rule::Adadelta& delta, const UpdateScalars& /*step*/, V gradient, V* state) {
  state[0] = state[0] + splat(delta.rate) * (gradient * gradient - state[0]);
  const V change = square_root((state[1] + splat(delta.epsilon)) / (state[0] + splat(delta.epsilon))) * gradient;
  state[1] = state[1] + splat(delta.rate) * (change * change - state[1]);
  return change;
}

// The new weight. `clipping` is the factor that the gradient's norm calls for.
template <class Rule>
WEFT_FUNCTOR V updated(const Rule& rule, const UpdateSettings& settings, const UpdateScalars& step, float clipping,
                       V weight, V gradient, V* state) {
  gradient = gradient * splat(clipping);
  if (settings.clip_value > 0) {
    const V limit = splat(settings.clip_value);
    gradient = select(limit < gradient, limit, select(gradient < splat(0) - limit, splat(0) - limit, gradient));
  }
  const float rate = step.learning_rate * settings.rate_multiplier;
  return weight * splat(1 - rate * settings.decoupled_decay) -
         splat(rate) * direction(rule, step, gradient + splat(settings.decay) * weight, state);
}

WEFT_FUNCTOR V updated(const rule::Average& average, const UpdateSettings& /*settings*/, const UpdateScalars& /*step*/,
                       float /*clipping*/, V value, V target, V* /*state*/) {
  return value + splat(average.rate) * (target - value);
}

WEFT_FUNCTOR float clipping_factor(const UpdateSettings& settings, float squared_norm) {
  const float factor = settings.clip_norm / (sqrtf(squared_norm) + 1e-6F);
  // An infinite norm would otherwise turn every gradient into zero, and skip the step in silence.
  return (factor > 1 ? 1 : factor) + squared_norm * 0;
}
