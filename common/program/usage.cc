#include "common/program/usage.h"

namespace weft {
namespace {

void insert(std::vector<Usage::Mention>& mentions, const Usage::Mention& mention) {
  mentions.insert(std::ranges::upper_bound(mentions, mention.position, {}, &Usage::Mention::position), mention);
}

}  // namespace

Usage::Usage(Script& script) : script_(script) {
  for (size_t position = 0; position < script.size(); ++position) add(position);
}

void Usage::add(size_t position) {
  const Operands operands = operands_of(script_[position]);
  for (Tensor* tensor : operands.reads) insert(mentions_[tensor->storage().get()], {position, tensor, false});
  for (Tensor* tensor : operands.writes) insert(mentions_[tensor->storage().get()], {position, tensor, true});
}

void Usage::rewrite(size_t position, const std::function<void()>& edit) {
  const Operands operands = operands_of(script_[position]);
  for (const auto& tensors : {operands.reads, operands.writes}) {
    for (const Tensor* tensor : tensors) {
      std::erase_if(mentions_[tensor->storage().get()], [&](const Mention& at) { return at.position == position; });
    }
  }
  edit();
  add(position);
}

void Usage::replace(size_t position, Operation operation) {
  rewrite(position, [&] { script_[position] = std::move(operation); });
}

void Usage::sweep() {
  std::erase_if(script_, [](Instruction& instruction) {
    const auto* copy = operation_as<op::Copy>(instruction);
    return copy != nullptr && !copy->in;
  });
}

std::optional<size_t> Usage::private_producer(const Tensor& tensor) {
  const auto& mentions = of(tensor);
  if (!is_whole_temporary(tensor) || mentions.size() != 2 || !mentions.front().writes) return std::nullopt;
  return mentions.front().position;
}

bool Usage::can_move_up(size_t from, size_t to) {
  const auto touched_between = [&](const Tensor* tensor, bool only_writes) {
    return std::ranges::any_of(of(*tensor), [&](const Mention& mention) {
      return mention.position > to && mention.position < from && (mention.writes || !only_writes);
    });
  };
  const Operands operands = operands_of(script_[from]);
  return std::ranges::none_of(operands.reads, [&](const Tensor* tensor) { return touched_between(tensor, true); }) &&
         std::ranges::none_of(operands.writes, [&](const Tensor* tensor) { return touched_between(tensor, false); });
}

// By value, because the caller's tensors are among those that change.
void Usage::rehome(Tensor from, Tensor home) {  // NOLINT(performance-unnecessary-value-param)
  const auto moving = mentions_.extract(from.storage().get());
  for (const Mention& mention : moving.mapped()) {
    *mention.tensor = mention.tensor->moved_to(home);
    insert(mentions_[home.storage().get()], mention);
  }
}

}  // namespace weft
