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

// By value, because the caller's tensors are among those that change.
void Usage::rehome(Tensor from, Tensor home) {  // NOLINT(performance-unnecessary-value-param)
  const auto moving = mentions_.extract(from.storage().get());
  for (const Mention& mention : moving.mapped()) {
    *mention.tensor = mention.tensor->moved_to(home);
    insert(mentions_[home.storage().get()], mention);
  }
}

}  // namespace weft
