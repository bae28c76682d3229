#include "common/program/script.h"

#include <map>

namespace weft {

Operands operands_of(Instruction& instruction) {
  Operands operands;
  if (auto* transfer = std::get_if<Transfer>(&instruction)) {
    using enum Transfer::Kind;
    const bool arrives = transfer->kind == kReceive || transfer->kind == kRefresh || transfer->kind == kBorrow;
    (arrives ? operands.writes : operands.reads).push_back(&transfer->tensor);
  } else if (auto* stash = std::get_if<Stash>(&instruction)) {
    (stash->restores ? operands.writes : operands.reads).push_back(&stash->tensor);
  } else if (auto* operation = std::get_if<Operation>(&instruction)) {
    operands = operands_of(*operation);
  }
  const auto is_none = [](const Tensor* tensor) { return !*tensor; };
  std::erase_if(operands.reads, is_none);
  std::erase_if(operands.writes, is_none);
  return operands;
}

std::vector<Tensor> all_gather(Script& script, const Tensor& own, Traffic traffic, int index, int self,
                               const std::vector<int>& nodes) {
  for (const int node : nodes) {
    if (node != self) script.emplace_back(Transfer{Transfer::Kind::kSend, {traffic, index, node}, own});
  }
  std::vector<Tensor> all;
  for (const int node : nodes) {
    all.push_back(node == self ? own : Tensor::like(own));
    if (node != self) script.emplace_back(Transfer{Transfer::Kind::kReceive, {traffic, index, node}, all.back()});
  }
  return all;
}

void reclaim_temporaries(Script& script) {
  Script result;
  std::map<Edge, Transfer> reclaims;
  for (Instruction& instruction : script) {
    const auto* sent = std::get_if<Transfer>(&instruction);
    // The others send lasting tensors, which their writers reclaim.
    if (sent != nullptr && sent->kind == Transfer::Kind::kSend && sent->edge.traffic != Traffic::kWeight &&
        sent->edge.traffic != Traffic::kWeightGradient) {
      if (const auto earlier = reclaims.extract(sent->edge)) result.emplace_back(earlier.mapped());
      reclaims.emplace(sent->edge, Transfer{Transfer::Kind::kReclaim, sent->edge, sent->tensor});
    }
    result.push_back(std::move(instruction));
  }
  for (const auto& [edge, reclaim] : reclaims) result.emplace_back(reclaim);
  script = std::move(result);
}

TrafficBytes bytes_sent_by(const Script& script) {
  TrafficBytes bytes{};
  for (const Instruction& instruction : script) {
    const auto* transfer = std::get_if<Transfer>(&instruction);
    if (transfer != nullptr && transfer->kind == Transfer::Kind::kSend) {
      bytes.at(static_cast<size_t>(transfer->edge.traffic)) += transfer->bytes_on_wire();
    }
  }
  return bytes;
}

}  // namespace weft
