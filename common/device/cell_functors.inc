// One step of a recurrent unit, and its gradient; see functors.inc. Gates are in PyTorch's order.

// From the input's and the state's parts of the gates. Returns the output, and moves the cell on.
// `saved` gets the four gates and the old cell.
WEFT_FUNCTOR V lstm_step(const V* x, const V* h, const V* peepholes, V& cell, V* saved) {
  saved[0] = sigmoid(x[0] + h[0] + peepholes[0] * cell);
  saved[1] = sigmoid(x[1] + h[1] + peepholes[1] * cell);
  saved[2] = hyperbolic_tangent(x[2] + h[2]);
  saved[4] = cell;
  cell = saved[1] * cell + saved[0] * saved[2];
  saved[3] = sigmoid(x[3] + h[3] + peepholes[2] * cell);
  return saved[3] * hyperbolic_tangent(cell);
}

// Moves the cell's gradient back a step, and gives the gates' gradients and the terms of the peepholes'.
WEFT_FUNCTOR void lstm_step_gradient(V gradient, const V* saved, const V* peepholes, V& cell_gradient, V* gates,
                                     V* peephole_terms) {
  const V cell = saved[1] * saved[4] + saved[0] * saved[2];
  const V squashed = hyperbolic_tangent(cell);
  gates[3] = activation_gradient<Activation::kSigmoid>(gradient * squashed, saved[3]);
  const V at_cell =
      cell_gradient + activation_gradient<Activation::kTanh>(gradient * saved[3], squashed) + gates[3] * peepholes[2];
  gates[0] = activation_gradient<Activation::kSigmoid>(at_cell * saved[2], saved[0]);
  gates[1] = activation_gradient<Activation::kSigmoid>(at_cell * saved[4], saved[1]);
  gates[2] = activation_gradient<Activation::kTanh>(at_cell * saved[0], saved[2]);
  cell_gradient = at_cell * saved[1] + gates[0] * peepholes[0] + gates[1] * peepholes[1];
  peephole_terms[0] = gates[0] * saved[4];
  peephole_terms[1] = gates[1] * saved[4];
  peephole_terms[2] = gates[3] * cell;
}

// `saved` gets the three gates and the state's part of the last.
WEFT_FUNCTOR V gru_step(const V* x, const V* h, V previous, V* saved) {
  saved[0] = sigmoid(x[0] + h[0]);
  saved[1] = sigmoid(x[1] + h[1]);
  saved[2] = hyperbolic_tangent(x[2] + saved[0] * h[2]);
  saved[3] = h[2];
  return saved[2] + saved[1] * (previous - saved[2]);
}

// Gives the gradients of both parts of the gates. Returns the gradient that reaches `previous` past them.
WEFT_FUNCTOR V gru_step_gradient(V gradient, const V* saved, V previous, V* x, V* h) {
  x[2] = activation_gradient<Activation::kTanh>(gradient * (splat(1) - saved[1]), saved[2]);
  h[2] = x[2] * saved[0];
  h[0] = x[0] = activation_gradient<Activation::kSigmoid>(x[2] * saved[3], saved[0]);
  h[1] = x[1] = activation_gradient<Activation::kSigmoid>(gradient * (previous - saved[2]), saved[1]);
  return gradient * saved[1];
}
