#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "common/device/update_rule.h"
#include "common/tensor/tensor.h"

// Everything that a device can be asked to compute, as plain data. Layers write these down; the program fuses them,
// places their tensors and has the device compile them. Tensors are dense and not empty unless a comment says
// otherwise, and images are channels-last.
namespace weft {

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kSigmoid,
  kTanh,
  // The rest are never an epilogue. With the constants a and b, kLeakyRelu has the slope a, kScaledTanh is
  // a tanh(b x), and kScale is a x.
  kScaledTanh,
  kScale,
  kLeakyRelu,
  kGelu,
  kGeluTanh,
  kSilu,
};
constexpr bool suits_epilogue(Activation kind) { return kind <= Activation::kTanh; }
// The others find their slope from their output.
constexpr bool needs_input_for_gradient(Activation kind) { return kind >= Activation::kLeakyRelu; }

struct ActivationConstants {
  float a = 0, b = 0;
};

// Each is {height, width}.
struct Window {
  std::array<int64_t, 2> kernel;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> pad;
  std::array<int64_t, 2> dilation{1, 1};

  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
};

// Names a row of a table for each of `ids`. The table begins at row `first`, and an id outside it names none.
struct RowIds {
  Tensor ids;
  int64_t first = 0;
};

// Where a dense part lies in a whole tensor's memory: its number i is the whole's first + i / run * stride + i % run.
struct Stretches {
  int64_t first, run, stride;
};

enum class Cell : uint8_t { kLstm, kGru };
// In multiples of the units: a step's gates, its state, and what it keeps for backward.
constexpr int64_t gate_count(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }
constexpr int64_t state_count(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }
constexpr int64_t saved_count(Cell cell) { return gate_count(cell) + 1; }

// The tensors that an operation touches. Some may be "none".
struct Operands {
  std::vector<Tensor*> reads;
  std::vector<Tensor*> writes;
};

namespace op {

// Element-wise work that a card does on a gradient as it reads it for a sum. It comes in this order, and each tensor
// may be "none".
struct Prelude {
  Tensor addend;
  // As in ActivationGradient.
  Tensor y;
  Activation kind = Activation::kNone;
  ActivationConstants constants;
  // Where the result is stored.
  Tensor exact, rounded;
};

// Any strides, on both sides; or a list that is rounded to kBFloat16.
struct Copy {
  Tensor out, in;
};

// The terms are added in order. With none, `out` is zero.
struct Sum {
  Tensor out;
  std::vector<Tensor> terms;
};

// out[j] = sum over i of in[i, j].
struct SumRows {
  Tensor out, in;
  Prelude prelude;
};

// out[i, j] = in[i, j] + row[j].
struct AddRow {
  Tensor out, in, row;
};

// out[0] = the sum of the squares.
struct SumSquares {
  Tensor out, in;
};

// `b` may be a single number.
struct Multiply {
  Tensor out, a, b;
};

struct Activate {
  Tensor out, in;
  Activation kind;
  ActivationConstants constants;
};

// out = gradient * f'(x), given y = f(x), or x itself for the kinds that need it.
struct ActivationGradient {
  Tensor out, gradient, y;
  Activation kind;
  ActivationConstants constants;
};

// Its own gradient. `step` holds an int64_t. random.h says which numbers are dropped.
struct Dropout {
  Tensor out, in, step;
  float rate;
  uint64_t key;
  Stretches place;
};

// Applies the rule to the sum of the shares, taken in order.
struct Update {
  Tensor value;
  std::vector<Tensor> state;
  std::vector<Tensor> shares;
  // An UpdateScalars.
  Tensor scalars;
  UpdateRule rule;
  UpdateSettings settings;
  // Of the whole model's gradient, if it is clipped by that.
  Tensor squared_norm;
  // If set, the only share is a matrix whose rows are for these rows of the value, each named at most once.
  RowIds rows;
};

// out[m, n] = activation(a[m, k] b[k, n] + bias[n] + addend[m, n]). Either factor may be a transposed view.
struct Matmul {
  Tensor out, a, b, bias;
  Activation activation = Activation::kNone;
  // If set, the result is this update's only share and is never stored.
  std::optional<Update> update;
  // May be `out` itself.
  Tensor addend;
};

// The weight is [out channels, in channels / groups, height, width]: row-major or, for a card, channels-last.
struct Convolve {
  Tensor out, in, weight, bias;
  Window window;
  Activation activation = Activation::kNone;
};

struct ConvolveInputGradient {
  Tensor out, gradient, weight;
  Window window;
};

struct ConvolveWeightGradient {
  Tensor weight_gradient, bias_gradient, gradient, in;
  Window window;
};

enum class Pooling : uint8_t { kMax, kAverage };

struct Pool {
  Tensor out, in;
  // If wanted, where each maximum was first found in its window, as row * kernel width + column.
  Tensor choices;
  Window window;
  Pooling kind;
  // Only for a card: what is done to each input first.
  Tensor input_bias;
  Activation input_activation = Activation::kNone;
};

struct PoolGradient {
  Tensor out, gradient, choices;
  Window window;
  Pooling kind;
};

// moments = [mean, variance][channel] of in[row, channel].
struct ChannelMoments {
  Tensor moments, in;
};

// The moments of the parts' rows together.
struct PoolMoments {
  Tensor moments;
  std::vector<Tensor> parts;
  std::vector<int64_t> rows;
};

// What batch norm does to a matrix of [row, channel]: (in - mean) / sqrt(variance + epsilon) * weight.
struct ChannelScaling {
  Tensor in, mean, variance, weight;
  float epsilon;
};

struct NormaliseChannels {
  Tensor out;
  ChannelScaling of;
  Tensor bias, addend;
  Activation activation = Activation::kNone;
  // Only for a card: a kBFloat16 copy of `out`.
  Tensor rounded;
};

// sums = [the weight's gradient, the bias's][channel].
struct ChannelGradientSums {
  Tensor sums, gradient;
  ChannelScaling of;
  Prelude prelude;
};

// `sums` are over all the `rows` that made the moments. Without them, the moments are constants.
struct NormaliseChannelsGradient {
  Tensor out, gradient, sums;
  ChannelScaling of;
  int64_t rows;
};

// Layer norm of each row or, unless `centred`, RMS norm. scales = [row][mean, 1 / deviation], if wanted.
struct NormaliseRows {
  Tensor out, scales, in, weight, bias;
  float epsilon;
  bool centred;
};

// Any of the three results may be "none".
struct NormaliseRowsGradient {
  Tensor out, weight_gradient, bias_gradient, gradient, in, scales, weight;
  bool centred;
};

// Along each row: in / (k + alpha * mean square of `size` neighbours) ^ beta. Given the gradient of that, `out` is the
// input's gradient instead.
struct LocalResponse {
  Tensor out, in, gradient;
  int64_t size;
  float alpha, beta, k;
};

// Of each row.
struct Softmax {
  Tensor out, in;
  bool logarithm;
};

struct SoftmaxGradient {
  Tensor out, gradient, y;
  bool logarithm;
};

// out[i] = the table's row rows[i], or zeros. With no table, it is the identity matrix.
struct GatherRows {
  Tensor out, table;
  RowIds rows;
};

// Puts values[i] in the table's row rows[i]. If `summing`, the table is cleared first, and the values are added.
struct ScatterRows {
  Tensor table, values;
  RowIds rows;
  bool summing;
};

// Sums, in order, the values that are for one row of a table of `table_rows`. Each sum takes the place of its first
// term. The other places get the id -1 and zeros.
struct MergeRows {
  Tensor merged_ids, merged, values;
  RowIds rows;
  int64_t table_rows;
};

// Sequences are [batch, time, features]. Their `mask` is [batch, time] and zero at padding, or "none". In the
// operations on them, a tensor with heads or a recurrence's output may be a slice of wider features.

enum class StepPooling : uint8_t { kLast, kMean };

// out[batch, features]; or, for `backward`, the gradient of the sequences from that of the result.
struct PoolSteps {
  Tensor out, in, mask;
  StepPooling kind;
  bool backward;
};

// Turns features i and i + head_size / 2 of each head by time * base ^ (-2i / head_size), or `backward` by as much.
struct Rotate {
  Tensor out, in;
  int64_t head_size;
  double base;
  bool backward;
  // If the steps are a stretch of a longer sequence: the time of each, and that sequence's length.
  Tensor times;
  int64_t length = 0;

  // [time][cosines, sines]
  std::vector<float> turns() const;
};

// Each key and value head serves an equal run of query heads.
struct Heads {
  Tensor query, key, value, mask;
  int64_t head_size;
  bool causal;
  // If the queries are a stretch of the keys' sequence: the time of each. Only for a causal Attend.
  Tensor times;
};

// Scaled dot-product attention. log_sums = [batch, head, time], if wanted: each softmax's log denominator.
// A query that sees no key gives zeros.
struct Attend {
  Tensor out, log_sums;
  Heads heads;
};

struct AttendGradient {
  Tensor query_gradient, key_gradient, value_gradient, gradient, out, log_sums;
  Heads heads;
};

// One direction of one recurrent layer. A padded step leaves the state alone and gives zeros.
struct Recurrence {
  // [gates * units, units], and [input, forget, output gate][units] or "none".
  Tensor weight, peepholes, mask;
  Cell cell;
  bool reversed;
};

// `projected` is the input's part of the gates. `start` and `end` are [batch, states * units], or "none".
// If wanted, `previous` is the output that each step began with, and `saved` the rest of what backward needs.
struct Recur {
  Tensor out, previous, saved, end, projected, bias, start;
  Recurrence of;
};

// The gradients of the input's and of the state's parts of the gates; the second is "none" for an LSTM, where they are
// equal. `peephole_terms` sum over all steps to the peepholes' gradient.
struct RecurGradient {
  Tensor projected_gradient, hidden_gradient, peephole_terms, gradient, previous, saved;
  Recurrence of;
};

// What a loss finds of one target. A binary one has the classes 0 and 1, and a number has only an error.
struct Verdict {
  // -1 if it is left out.
  float label;
  // A class's cross-entropy without weights or smoothing, or else the distance.
  float error;
  // The classes that rank above the label, and the first class. Of equal scores, the earlier ranks higher.
  float rank, prediction;
  // Class 1's score minus class 0's.
  float margin;
};

constexpr Verdict judge_point(bool binary, float score, float target) {
  const float label = binary && target >= 0.5F ? 1 : 0;
  const float prediction = score > 0 ? 1 : 0;
  return {label, score < target ? target - score : score - target, label == prediction ? 0.0F : 1.0F, prediction,
          score};
}

// What the parts of a loss that is cut by class tell each other about a target.
struct ScoreSummary {
  // The highest score, its first class, and the sum of exp(score - peak).
  float peak, best, powers;
  // Zero if another part has it.
  float label_score;
};

// A ScoreSummary for each row of scores, whose classes begin at `first_class`.
struct SummariseScores {
  Tensor summary, scores, labels;
  int64_t first_class;
};

// For losses, total[0] = the sum of the targets' losses and, if wanted, gradient = its gradient * weight * scale[0],
// and verdicts = a Verdict for each target.

// Cross-entropy of each row of logits or log-probabilities whose label is not -1. For a card, the scores and their
// gradient may have gaps between rows, also where they are a product's factor or result.
struct ClassLoss {
  Tensor total, gradient, verdicts, scores, labels, scale;
  float weight;
  bool from_logits = true;
  // Empty for equal ones.
  std::vector<float> class_weights;
  float smoothing = 0;
  // If the scores are of only some classes: every part's summary in order, where these begin, and how many there are in
  // all. The parts' totals and verdicts are then terms of sums.
  std::vector<Tensor> summaries;
  int64_t first_class = 0, all_classes = 0;
};

// Squared error of each number or, if `binary`, cross-entropy of its sigmoid.
struct PointLoss {
  Tensor total, gradient, verdicts, predictions, labels, scale;
  float weight;
  bool binary;
};

}  // namespace op

using Operation =
    std::variant<op::Copy, op::Sum, op::SumRows, op::AddRow, op::SumSquares, op::Multiply, op::Activate,
                 op::ActivationGradient, op::Dropout, op::Update, op::Matmul, op::Convolve, op::ConvolveInputGradient,
                 op::ConvolveWeightGradient, op::Pool, op::PoolGradient, op::ChannelMoments, op::PoolMoments,
                 op::NormaliseChannels, op::ChannelGradientSums, op::NormaliseChannelsGradient, op::NormaliseRows,
                 op::NormaliseRowsGradient, op::LocalResponse, op::Softmax, op::SoftmaxGradient, op::GatherRows,
                 op::ScatterRows, op::MergeRows, op::PoolSteps, op::Rotate, op::Attend, op::AttendGradient, op::Recur,
                 op::RecurGradient, op::SummariseScores, op::ClassLoss, op::PointLoss>;

Operands operands_of(Operation& operation);
// What BF16 precision rounds: the factors of a matrix product, a convolution or, on a card, attention.
std::vector<Tensor*> factors_of(Operation& operation);
bool has_bfloat16(Operation operation);
// "matmul".
const char* name_of(const Operation& operation);

}  // namespace weft
