#include "common/program/script.h"

namespace weft {

Operands operands_of(Instruction& instruction) {
  Operands operands;
  if (auto* transfer = std::get_if<Transfer>(&instruction)) {
    using enum Transfer::Kind;
    const bool arrives = transfer->kind == kReceive || transfer->kind == kRefresh || transfer->kind == kBorrow;
    (arrives ? operands.writes : operands.reads).push_back(&transfer->tensor);
  } else {
    operands = operands_of(std::get<Operation>(instruction));
  }
  const auto is_none = [](const Tensor* tensor) { return !*tensor; };
  std::erase_if(operands.reads, is_none);
  std::erase_if(operands.writes, is_none);
  return operands;
}

TrafficBytes bytes_sent_by(const Script& script) {
  TrafficBytes bytes{};
  for (const Instruction& instruction : script) {
    const auto* transfer = std::get_if<Transfer>(&instruction);
    if (transfer != nullptr && transfer->kind == Transfer::Kind::kSend) {
      bytes.at(static_cast<size_t>(transfer->edge.traffic)) += transfer->tensor.bytes();
    }
  }
  return bytes;
}

}  // namespace weft
