#include "common/program/overlap.h"

#include <ranges>
#include <unordered_map>

namespace weft {
namespace {

// The rows of a matrix that travel, and the others.
struct Rows {
  std::vector<Range> travelling, staying;
};

// None unless the tensors are whole rows of the matrix, and every run of rows is worth a product of its own.
std::optional<Rows> divide(const op::Matmul& product, const Tensor& matrix, const std::vector<Tensor>& travellers) {
  if (product.update || travellers.empty() || product.a.strides()[1] != 1) return std::nullopt;
  const int64_t row_bytes = matrix.size(1) * matrix.element_bytes();
  std::vector<bool> travels(matrix.size(0));
  for (const Tensor& part : travellers) {
    const int64_t begin = part.offset() - matrix.offset();
    const int64_t end = begin + static_cast<int64_t>(part.bytes());
    if (part.storage() != matrix.storage() || begin < 0 || end > row_bytes * matrix.size(0)) return std::nullopt;
    if (begin % row_bytes != 0 || end % row_bytes != 0) return std::nullopt;
    std::fill(travels.begin() + begin / row_bytes, travels.begin() + end / row_bytes, true);
  }
  Rows rows;
  for (auto first = travels.begin(), end = first; first != travels.end(); first = end) {
    end = std::find(first, travels.end(), !*first);
    if (!pays_to_split(end - first, static_cast<double>(product.b.count()))) return std::nullopt;
    (*first ? rows.travelling : rows.staying).push_back({first - travels.begin(), end - travels.begin()});
  }
  return rows.staying.empty() ? std::nullopt : std::optional(rows);
}

Script parts_of(const op::Matmul& product, const std::vector<Range>& runs) {
  Script script;
  for (const Range rows : runs) {
    op::Matmul part = product;
    for (Tensor* matrix : {&part.out, &part.a, &part.addend}) *matrix = *matrix ? matrix->slice(0, rows) : *matrix;
    script.emplace_back(part);
  }
  return script;
}

bool is_mark_or(Transfer::Kind kind, const Instruction& instruction) {
  const auto* transfer = std::get_if<Transfer>(&instruction);
  return transfer != nullptr ? transfer->kind == kind : std::holds_alternative<Mark>(instruction);
}

class Overlapper {
 public:
  Script rewrite(Script& script) && {
    for (auto at = script.begin(); at != script.end();) {
      const auto* product = operation_as<op::Matmul>(*at);
      const auto sends_end =
          std::find_if_not(at + 1, product != nullptr ? script.end() : at + 1, [](const Instruction& next) {
            return is_mark_or(Transfer::Kind::kSend, next) || is_mark_or(Transfer::Kind::kReclaim, next);
          });
      if (product != nullptr && send_early(*product, {at + 1, sends_end})) {
        at = sends_end;
        continue;
      }
      if (product == nullptr || !receive_late(*product)) add(*at);
      ++at;
    }
    return std::move(result_);
  }

 private:
  void add(Instruction instruction) {
    if (const auto* mark = std::get_if<Mark>(&instruction)) mark_ = *mark;
    const auto* transfer = std::get_if<Transfer>(&instruction);
    for (const Tensor* written : operands_of(instruction).writes) {
      std::vector<Tensor>& arrivals = received_[written->storage().get()];
      transfer != nullptr && transfer->kind == Transfer::Kind::kReceive ? arrivals.push_back(*written)
                                                                        : arrivals.clear();
    }
    result_.push_back(std::move(instruction));
  }

  void add_all(std::span<const Instruction> instructions) {
    for (const Instruction& instruction : instructions) add(instruction);
  }

  bool send_early(const op::Matmul& product, std::span<const Instruction> sends) {
    std::vector<Tensor> sent;
    for (const Instruction& instruction : sends) {
      const auto* send = std::get_if<Transfer>(&instruction);
      if (send != nullptr && send->kind == Transfer::Kind::kSend) sent.push_back(send->tensor);
    }
    const std::optional<Rows> rows = divide(product, product.out, sent);
    if (!rows) return false;
    const Mark own = mark_;
    add_all(parts_of(product, rows->travelling));
    add_all(sends);
    result_.emplace_back(own);
    add_all(parts_of(product, rows->staying));
    result_.emplace_back(mark_);
    return true;
  }

  // It cuts the product even where nothing can move, since the cut changes the rounding, and the cache mode must not.
  bool receive_late(const op::Matmul& product) {
    const std::optional<Rows> rows = divide(product, product.a, received_[product.a.storage().get()]);
    if (!rows) return false;
    const auto fills_factor = [&](const Instruction& earlier) {
      const auto* transfer = std::get_if<Transfer>(&earlier);
      return is_mark_or(Transfer::Kind::kReceive, earlier) &&
             (transfer == nullptr || transfer->tensor.storage() == product.a.storage());
    };
    const auto first_receive = std::ranges::find_if_not(result_ | std::views::reverse, fills_factor).base();
    const Script receives(first_receive, result_.end());
    result_.erase(first_receive, result_.end());
    result_.emplace_back(mark_);
    add_all(parts_of(product, rows->staying));
    result_.append_range(receives);
    add_all(parts_of(product, rows->travelling));
    return true;
  }

  Script result_;
  Mark mark_;
  // By storage: what has arrived in it since it was last computed into.
  std::unordered_map<const Storage*, std::vector<Tensor>> received_;
};

bool share_storage(const std::vector<Tensor*>& some, const std::vector<Tensor*>& others) {
  const auto storage = [](const Tensor* tensor) { return tensor->storage().get(); };
  return std::ranges::find_first_of(some, others, {}, storage, storage) != some.end();
}

bool commute(Instruction& first, Instruction& second) {
  const Operands a = operands_of(first);
  const Operands b = operands_of(second);
  return !share_storage(a.writes, b.reads) && !share_storage(a.writes, b.writes) && !share_storage(a.reads, b.writes);
}

bool leads_to_sending(Instruction& instruction) {
  return is_mark_or(Transfer::Kind::kSend, instruction) || is_mark_or(Transfer::Kind::kReclaim, instruction) ||
         operation_as<op::Copy>(instruction) != nullptr;
}

// Moves each run of sends, with the copies that prepare them, ahead of the operations that they do not need, such as a
// layer's weight gradient. No transfer passes another, so a script that could not hang still cannot.
Script with_sends_first(Script& script) {
  const auto is_mark = [](const Instruction& instruction) { return std::holds_alternative<Mark>(instruction); };
  const auto is_send = [&](const Instruction& any) { return !is_mark(any) && is_mark_or(Transfer::Kind::kSend, any); };
  Script result;
  Mark mark;
  for (auto at = script.begin(); at != script.end();) {
    const std::span run(at, std::find_if_not(at, script.end(), leads_to_sending));
    const auto can_wait = [&](Instruction& earlier) {
      return std::holds_alternative<Operation>(earlier) &&
             std::ranges::all_of(run, [&](Instruction& later) { return commute(earlier, later); });
    };
    const auto passed = std::ranges::any_of(run, is_send)
                            ? std::ranges::find_if_not(result | std::views::reverse, can_wait).base()
                            : result.end();
    const Script waiting(passed, result.end());
    result.erase(passed, result.end());
    const Mark own = mark;
    for (const auto end = at + std::max<int64_t>(std::ssize(run), 1); at != end; ++at) {
      if (is_mark(result.emplace_back(*at))) mark = std::get<Mark>(*at);
    }
    if (waiting.empty()) continue;
    result.emplace_back(own);
    result.append_range(waiting);
    result.emplace_back(mark);
  }
  return result;
}

}  // namespace

void overlap_transfers(Script& script) {
  script = Overlapper().rewrite(script);
  script = with_sends_first(script);
}

}  // namespace weft
