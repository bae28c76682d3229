#include "common/program/optimise.h"

#include "common/program/usage.h"

namespace weft {
namespace {

bool is_whole_temporary(const Tensor& tensor) { return tensor.storage()->temporary && tensor.covers_storage(); }

// Each `absorb` makes the producer do the consumer's work too, or returns false. An element-wise consumer may see the
// result under another shape but in the same order, so the producer keeps its own view and only moves it.
bool absorb(auto& /*producer*/, const auto& /*consumer*/) { return false; }

template <class Producer>
  requires std::same_as<Producer, op::Matmul> || std::same_as<Producer, op::Convolve>
bool absorb(Producer& producer, const op::Activate& activate) {
  if (producer.activation != Activation::kNone) return false;
  producer.activation = activate.kind;
  producer.out = producer.out.moved_to(activate.out);
  return true;
}

bool absorb(op::Matmul& matmul, const op::Update& update) {
  if (update.shares.size() != 1 || matmul.activation != Activation::kNone || matmul.bias) return false;
  matmul.update = update;
  matmul.update->shares.clear();
  matmul.out = {};
  return true;
}

class Optimiser {
 public:
  Optimiser(Script& script, const Device& device) : script_(script), device_(device), usage_(script) {}

  void run() {
    for (size_t at = 0; at < script_.size(); ++at) gate_before_unpooling(at);
    for (size_t at = 0; at < script_.size(); ++at) fuse_into_producer(at);
    for (size_t at = 0; at < script_.size(); ++at) produce_in_place_of_copy(at);
    for (size_t at = 0; at < script_.size(); ++at) overwrite_dead_input(at);
    std::erase_if(script_, [](Instruction& instruction) {
      const auto* copy = operation_as<op::Copy>(instruction);
      return copy != nullptr && !copy->in;
    });
  }

 private:
  // Leaves a copy of nothing, to be swept up at the end, so that positions hold meanwhile.
  void remove(size_t at) { replace(at, op::Copy{}); }

  void replace(size_t at, Operation operation) {
    usage_.rewrite(at, [&] { script_[at] = std::move(operation); });
  }

  // The position of the instruction that writes `tensor`, if the caller is its only reader.
  std::optional<size_t> private_producer(const Tensor& tensor) {
    const auto& mentions = usage_.of(tensor);
    if (!is_whole_temporary(tensor) || mentions.size() != 2 || !mentions.front().writes) return std::nullopt;
    return mentions.front().position;
  }

  // Whether the instruction at `from` could run at `to`, an earlier position.
  bool can_move_up(size_t from, size_t to) {
    const auto touched_between = [&](const Tensor* tensor, bool only_writes) {
      return std::ranges::any_of(usage_.of(*tensor), [&](const Usage::Mention& mention) {
        return mention.position > to && mention.position < from && (mention.writes || !only_writes);
      });
    };
    const Operands operands = operands_of(script_[from]);
    return std::ranges::none_of(operands.reads, [&](const Tensor* tensor) { return touched_between(tensor, true); }) &&
           std::ranges::none_of(operands.writes, [&](const Tensor* tensor) { return touched_between(tensor, false); });
  }

  void fuse_into_producer(size_t at) {
    const auto* consumer = std::get_if<Operation>(&script_[at]);
    if (consumer == nullptr) return;
    for (const Tensor* input : operands_of(script_[at]).reads) {
      const std::optional<size_t> source = private_producer(*input);
      if (!source || !std::holds_alternative<Operation>(script_[*source])) continue;
      Operation fused = std::get<Operation>(script_[*source]);
      const bool absorbed = std::visit([](auto& a, const auto& b) { return absorb(a, b); }, fused, *consumer);
      if (!absorbed || !can_move_up(at, *source) || !device_.accepts(fused)) continue;
      remove(at);
      replace(*source, std::move(fused));
      return;
    }
  }

  // Only a window's maximum gets a gradient, and its activation's output is the pooled value. So the activation's
  // gradient can be taken on the small side of the pool, and the large side need not be kept for backward.
  void gate_before_unpooling(size_t at) {
    const auto* gate = operation_as<op::ActivationGradient>(script_[at]);
    const std::optional<size_t> source = gate != nullptr ? private_producer(gate->gradient) : std::nullopt;
    const auto* unpool = source ? operation_as<op::PoolGradient>(script_[*source]) : nullptr;
    if (unpool == nullptr || !unpool->choices) return;
    const auto* pool = operation_as<op::Pool>(script_[usage_.of(unpool->choices).front().position]);
    if (!pool->in.same_view(gate->y)) return;

    const op::ActivationGradient early{Tensor::like(pool->out), unpool->gradient, pool->out, gate->kind};
    op::PoolGradient late = *unpool;
    late.gradient = early.out;
    late.out = gate->out;
    replace(*source, early);
    replace(at, late);
  }

  void produce_in_place_of_copy(size_t at) {
    const auto* copy = operation_as<op::Copy>(script_[at]);
    if (copy == nullptr || !copy->in || !is_whole_temporary(copy->in) || !copy->out.storage()->temporary ||
        !copy->in.laid_out_like(copy->out)) {
      return;
    }
    const op::Copy moved = *copy;
    usage_.rehome(moved.in, moved.out);
    remove(at);
  }

  void overwrite_dead_input(size_t at) {
    Instruction& instruction = script_[at];
    if (operation_as<op::Activate>(instruction) == nullptr && operation_as<op::Sum>(instruction) == nullptr &&
        operation_as<op::ActivationGradient>(instruction) == nullptr) {
      return;
    }
    const Operands operands = operands_of(instruction);
    const Tensor& out = *operands.writes.front();
    if (!is_whole_temporary(out)) return;
    for (const Tensor* input : operands.reads) {
      if (is_whole_temporary(*input) && usage_.of(*input).back().position == at) {
        usage_.rehome(out, *input);
        return;
      }
    }
  }

  Script& script_;
  const Device& device_;
  Usage usage_;
};

}  // namespace

void optimise(Script& script, const Device& device) { Optimiser(script, device).run(); }

}  // namespace weft
