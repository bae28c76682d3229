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
  } else if (auto* collective = std::get_if<Collective>(&instruction)) {
    for (Collective::Part& part : collective->parts) operands.writes.push_back(&part.tensor);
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

void defer_collectives(Script& script) {
  const auto is_await = [](const Instruction& instruction) {
    const auto* collective = std::get_if<Collective>(&instruction);
    return collective != nullptr && collective->kind == Collective::Kind::kAwait;
  };
  for (auto begin = script.begin(), await = begin;
       (await = std::find_if(begin, script.end(), is_await)) != script.end(); begin = await + 1) {
    auto end = await;
    while (end != begin && !std::holds_alternative<Transfer>(end[-1])) --end;
    std::stable_partition(begin, end, [](const Instruction& i) { return !std::holds_alternative<Collective>(i); });
  }
}

TrafficBytes bytes_sent_by(const Script& script) {
  TrafficBytes bytes{};
  for (const Instruction& instruction : script) {
    const auto* transfer = std::get_if<Transfer>(&instruction);
    if (transfer != nullptr && transfer->kind == Transfer::Kind::kSend) {
      bytes.at(static_cast<size_t>(transfer->edge.traffic)) += transfer->bytes_on_wire();
    }
    const auto* collective = std::get_if<Collective>(&instruction);
    if (collective == nullptr) continue;
    // As if each part went straight to or from its root.
    for (const auto& [tensor, root] : collective->parts) {
      if (collective->kind == Collective::Kind::kReduce && root != collective->rank) {
        bytes.at(static_cast<size_t>(Traffic::kWeightGradient)) += tensor.bytes();
      } else if (collective->kind == Collective::Kind::kBroadcast && root == collective->rank) {
        bytes.at(static_cast<size_t>(Traffic::kWeight)) += tensor.bytes() * (collective->members.size() - 1);
      }
    }
  }
  return bytes;
}

}  // namespace weft
