// Element-wise maths, written once for every device.
//
// A back end includes this inside its own namespace, after defining:
//   V             one float or a vector of them, with + - * / and <
//   WEFT_FUNCTOR  the attributes of an inlined device function
//   splat(float), select(condition, V, V), square_root(V), exponential(V), hyperbolic_tangent(V), log_of_one_plus(V)

WEFT_FUNCTOR V magnitude(V x) { return select(x < splat(0), splat(0) - x, x); }

WEFT_FUNCTOR V sigmoid(V x) {
  // exp(-|x|) cannot overflow.
  const V small = exponential(splat(0) - magnitude(x));
  return select(x < splat(0), small, splat(1)) / (splat(1) + small);
}

// The standard normal distribution at x.
struct Normal {
  V below, density;
};

// The tail is formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
WEFT_FUNCTOR Normal normal_at(V x) {
  const V bell = exponential(splat(-0.5F) * x * x);
  const V t = splat(1) / (splat(1) + splat(0.3275911F * 0.70710678F) * magnitude(x));
  V series = splat(-1.453152027F) + t * splat(1.061405429F);
  series = splat(0.254829592F) + t * (splat(-0.284496736F) + t * (splat(1.421413741F) + t * series));
  const V tail = splat(0.5F) * t * series * bell;
  return {select(x < splat(0), tail, splat(1) - tail), splat(0.39894228F) * bell};
}

// GELU by tanh is x sigmoid(kGeluLinear x + kGeluCubic x^3).
constexpr float kGeluLinear = 1.59576912F;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// Written so that NaN comes through.
template <Activation kKind>
WEFT_FUNCTOR V activate(V x, [[maybe_unused]] ActivationConstants c = {}) {
  if constexpr (kKind == Activation::kRelu) return select(x < splat(0), splat(0), x);
  if constexpr (kKind == Activation::kSigmoid) return sigmoid(x);
  if constexpr (kKind == Activation::kTanh) return hyperbolic_tangent(x);
  if constexpr (kKind == Activation::kScaledTanh) return splat(c.a) * hyperbolic_tangent(splat(c.b) * x);
  if constexpr (kKind == Activation::kScale) return splat(c.a) * x;
  if constexpr (kKind == Activation::kLeakyRelu) return select(x < splat(0), splat(c.a) * x, x);
  if constexpr (kKind == Activation::kGelu) return x * normal_at(x).below;
  if constexpr (kKind == Activation::kGeluTanh)
    return x * sigmoid(x * (splat(kGeluLinear) + splat(kGeluCubic) * x * x));
  if constexpr (kKind == Activation::kSilu) return x * sigmoid(x);
  return x;
}

// The gradient at an activation's input, from the gradient at its output and y: the output or, for the kinds that
// need it, the input.
template <Activation kKind>
WEFT_FUNCTOR V activation_gradient(V gradient, V y, [[maybe_unused]] ActivationConstants c = {}) {
  if constexpr (kKind == Activation::kRelu) return select(splat(0) < y, gradient, splat(0));
  if constexpr (kKind == Activation::kSigmoid) return gradient * y * (splat(1) - y);
  if constexpr (kKind == Activation::kTanh) return gradient * (splat(1) - y * y);
  if constexpr (kKind == Activation::kScaledTanh) return gradient * (splat(c.a * c.b) - splat(c.b / c.a) * y * y);
  if constexpr (kKind == Activation::kScale) return gradient * splat(c.a);
  if constexpr (kKind == Activation::kLeakyRelu) return select(splat(0) < y, gradient, splat(c.a) * gradient);
  if constexpr (kKind == Activation::kGelu) {
    const Normal normal = normal_at(y);
    return gradient * (normal.below + y * normal.density);
  }
  if constexpr (kKind == Activation::kGeluTanh) {
    const V gate = sigmoid(y * (splat(kGeluLinear) + splat(kGeluCubic) * y * y));
    return gradient * gate * (splat(1) + (splat(1) - gate) * y * (splat(kGeluLinear) + splat(3 * kGeluCubic) * y * y));
  }
  if constexpr (kKind == Activation::kSilu) {
    const V gate = sigmoid(y);
    return gradient * gate * (splat(1) + y * (splat(1) - gate));
  }
  return gradient;
}

// One prediction's loss, and its slope.
struct PointError {
  V loss, slope;
};

WEFT_FUNCTOR PointError point_error(bool binary, V x, V label) {
  if (!binary) return {(x - label) * (x - label), splat(2) * (x - label)};
  const V softplus = select(x < splat(0), splat(0), x) + log_of_one_plus(exponential(splat(0) - magnitude(x)));
  return {softplus - x * label, sigmoid(x) - label};
}

#include "common/device/cell_functors.inc"
#include "common/device/update_functors.inc"
