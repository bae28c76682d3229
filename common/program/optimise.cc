#include "common/program/optimise.h"

#include "common/program/card_forms.h"
#include "common/program/overlap.h"
#include "common/program/rounding.h"
#include "common/program/usage.h"

namespace weft {
namespace {

// Each `absorb` makes the producer do the consumer's work too, or returns false. An element-wise consumer may see the
// result under another shape but in the same order, so the producer keeps its own view and only moves it.
bool absorb(auto& /*producer*/, const auto& /*consumer*/, const Tensor& /*result*/) { return false; }

template <class Producer>
  requires requires(Producer producer) { producer.activation; }
bool absorb(Producer& producer, const op::Activate& activate, const Tensor& /*result*/) {
  if (producer.activation != Activation::kNone || !suits_epilogue(activate.kind)) return false;
  producer.activation = activate.kind;
  producer.out = producer.out.moved_to(activate.out);
  return true;
}

template <class Producer>
  requires requires(Producer producer) { producer.addend; }
bool absorb(Producer& producer, const op::Sum& sum, const Tensor& result) {
  if (producer.activation != Activation::kNone || producer.addend || sum.terms.size() != 2) return false;
  producer.addend = producer.out.moved_to(sum.terms[sum.terms[0].storage() == result.storage() ? 1 : 0]);
  producer.out = producer.out.moved_to(sum.out);
  return true;
}

bool absorb(op::Matmul& matmul, const op::Update& update, const Tensor& /*result*/) {
  if (update.shares.size() != 1 || update.rows.ids || matmul.activation != Activation::kNone || matmul.bias ||
      matmul.addend)
    return false;
  matmul.update = update;
  matmul.update->shares.clear();
  matmul.out = {};
  return true;
}

// These can round their result as they store it.
template <class Producer>
concept Rounds = std::same_as<Producer, op::Activate> || std::same_as<Producer, op::ActivationGradient> ||
                 std::same_as<Producer, op::NormaliseChannels> || std::same_as<Producer, op::NormaliseRows> ||
                 std::same_as<Producer, op::NormaliseChannelsGradient> || std::same_as<Producer, op::Pool> ||
                 std::same_as<Producer, op::PoolGradient> || std::same_as<Producer, op::Matmul> ||
                 std::same_as<Producer, op::Convolve> || std::same_as<Producer, op::Attend>;

bool round_into(Tensor& out, const op::Copy& rounding, const Tensor& result) {
  if (rounding.out.type() != DataType::kBFloat16 || out.storage() != result.storage() || !out.covers_storage())
    return false;
  out = Tensor::like(out, DataType::kBFloat16).moved_to(rounding.out);
  return true;
}

template <Rounds Producer>
bool absorb(Producer& producer, const op::Copy& rounding, const Tensor& result) {
  return round_into(producer.out, rounding, result);
}

bool absorb(op::ClassLoss& loss, const op::Copy& rounding, const Tensor& result) {
  return round_into(loss.gradient, rounding, result);
}

// The inputs of which an operation reads each number only before it writes the same number of its result.
std::vector<Tensor> overwritable(const auto& /*op*/) { return {}; }
std::vector<Tensor> overwritable(const op::Sum& op) { return op.terms; }
std::vector<Tensor> overwritable(const op::AddRow& op) { return {op.in}; }
std::vector<Tensor> overwritable(const op::Multiply& op) { return {op.a, op.b}; }
std::vector<Tensor> overwritable(const op::Activate& op) { return {op.in}; }
std::vector<Tensor> overwritable(const op::ActivationGradient& op) { return {op.gradient, op.y}; }
std::vector<Tensor> overwritable(const op::Dropout& op) { return {op.in}; }
std::vector<Tensor> overwritable(const op::Matmul& op) { return {op.addend}; }
std::vector<Tensor> overwritable(const op::NormaliseChannels& op) { return {op.of.in, op.addend}; }
std::vector<Tensor> overwritable(const op::NormaliseChannelsGradient& op) { return {op.gradient, op.of.in}; }
std::vector<Tensor> overwritable(const op::NormaliseRowsGradient& op) { return {op.out ? op.gradient : Tensor()}; }
std::vector<Tensor> overwritable(const op::SoftmaxGradient& op) { return {op.gradient, op.y}; }

class Optimiser {
 public:
  Optimiser(Script& script, const Device& device) : script_(script), device_(device), usage_(script) {}

  void fuse() {
    for (size_t at = 0; at < script_.size(); ++at) gate_before_unpooling(at);
    for (size_t at = 0; at < script_.size(); ++at) fuse_into_producer(at);
    usage_.sweep();
  }

  // After this, elements of temporaries are written more than once.
  void share_memory() {
    for (size_t at = 0; at < script_.size(); ++at) produce_in_place_of_copy(at);
    for (size_t at = 0; at < script_.size(); ++at) overwrite_dead_input(at);
    usage_.sweep();
  }

 private:
  void fuse_into_producer(size_t at) {
    const auto* consumer = std::get_if<Operation>(&script_[at]);
    if (consumer == nullptr) return;
    for (const Tensor* input : operands_of(script_[at]).reads) {
      const std::optional<size_t> source = usage_.private_producer(*input);
      if (!source || !std::holds_alternative<Operation>(script_[*source])) continue;
      Operation fused = std::get<Operation>(script_[*source]);
      const auto absorbs = [&](const auto* next) {
        return next != nullptr && std::visit([&](auto& producer) { return absorb(producer, *next, *input); }, fused);
      };
      const bool absorbed = absorbs(std::get_if<op::Activate>(consumer)) || absorbs(std::get_if<op::Sum>(consumer)) ||
                            absorbs(std::get_if<op::Update>(consumer)) || absorbs(std::get_if<op::Copy>(consumer));
      if (!absorbed || !usage_.can_move_up(at, *source) || !device_.accepts(fused)) continue;
      usage_.remove(at);
      usage_.replace(*source, std::move(fused));
      return;
    }
  }

  // Only a window's maximum gets a gradient, and its activation's output is the pooled value. So the activation's
  // gradient can be taken on the small side of the pool, and the large side need not be kept for backward.
  void gate_before_unpooling(size_t at) {
    const auto* gate = operation_as<op::ActivationGradient>(script_[at]);
    const std::optional<size_t> source = gate != nullptr ? usage_.private_producer(gate->gradient) : std::nullopt;
    const auto* unpool = source ? operation_as<op::PoolGradient>(script_[*source]) : nullptr;
    if (unpool == nullptr || !unpool->choices || needs_input_for_gradient(gate->kind)) return;
    const auto* pool = operation_as<op::Pool>(script_[usage_.of(unpool->choices).front().position]);
    if (!pool->in.same_view(gate->y) || pool->out.type() != gate->y.type()) return;

    const op::ActivationGradient early{Tensor::like(pool->out), unpool->gradient, pool->out, gate->kind,
                                       gate->constants};
    op::PoolGradient late = *unpool;
    late.gradient = early.out;
    late.out = gate->out;
    usage_.replace(*source, early);
    usage_.replace(at, late);
  }

  void produce_in_place_of_copy(size_t at) {
    const auto* copy = operation_as<op::Copy>(script_[at]);
    if (copy == nullptr || !copy->in || !is_whole_temporary(copy->in) || !copy->out.storage()->temporary ||
        !copy->in.laid_out_like(copy->out) || copy->in.type() != copy->out.type()) {
      return;
    }
    const op::Copy moved = *copy;
    usage_.rehome(moved.in, moved.out);
    usage_.remove(at);
  }

  void overwrite_dead_input(size_t at) {
    auto* operation = std::get_if<Operation>(&script_[at]);
    if (operation == nullptr) return;
    const std::vector<Tensor> inputs = std::visit([](const auto& op) { return overwritable(op); }, *operation);
    if (inputs.empty()) return;
    const Tensor out = *operands_of(script_[at]).writes.front();
    if (!is_whole_temporary(out)) return;
    for (const Tensor& input : inputs) {
      if (!input || !is_whole_temporary(input) || input.count() != out.count() || input.type() != out.type()) continue;
      const auto& mentions = usage_.of(input);
      // Not if it is also read in another way, such as a product's factor.
      if (mentions.back().position == at && std::ranges::count(mentions, at, &Usage::Mention::position) == 1) {
        usage_.rehome(out, input);
        return;
      }
    }
  }

  Script& script_;
  const Device& device_;
  Usage usage_;
};

}  // namespace

void optimise(Script& script, const Device& device, Cache cache) {
  Optimiser(script, device).fuse();
  const size_t unrounded = script.size();
  share_roundings(script, device);
  if (script.size() > unrounded) Optimiser(script, device).fuse();
  // After fusion, so that an activation is computed again by the very same kernel.
  if (cache == Cache::kNone) recompute_activations(script);
  if (cache == Cache::kHost && !device.shares_host_memory()) stash_activations(script);

  if (device.is_card()) use_card_forms(script);
  Optimiser(script, device).share_memory();
  overlap_transfers(script);
}

}  // namespace weft
