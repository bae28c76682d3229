#pragma once

#include <unordered_map>

#include "common/program/script.h"

namespace weft {

inline bool is_whole_temporary(const Tensor& tensor) { return tensor.storage()->temporary && tensor.covers_storage(); }

// Where a script mentions each storage. It points into the script, which must not be resized meanwhile.
class Usage {
 public:
  struct Mention {
    size_t position;
    Tensor* tensor;
    bool writes;
  };

  explicit Usage(Script& script);

  // In script order.
  const std::vector<Mention>& of(const Tensor& tensor) { return mentions_[tensor.storage().get()]; }

  // The position of the instruction that writes `tensor`, if the caller is its only reader.
  std::optional<size_t> private_producer(const Tensor& tensor);
  // Whether the instruction at `from` could run at `to`, an earlier position.
  bool can_move_up(size_t from, size_t to);

  // Calls edit(), which may change the instruction at `position` in any way.
  void rewrite(size_t position, const std::function<void()>& edit);
  void replace(size_t position, Operation operation);
  // Leaves a copy of nothing, so that positions hold until sweep(), after which this is of no more use.
  void remove(size_t position) { replace(position, op::Copy{}); }
  void sweep();

  // Makes every view of `from`'s storage a view of the memory that begins where `home` does.
  void rehome(Tensor from, Tensor home);

 private:
  void add(size_t position);

  Script& script_;
  std::unordered_map<const Storage*, std::vector<Mention>> mentions_;
};

}  // namespace weft
