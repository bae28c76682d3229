#pragma once

#include <unordered_map>

#include "common/program/script.h"

namespace weft {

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

  // Calls edit(), which may change the instruction at `position` in any way.
  void rewrite(size_t position, const std::function<void()>& edit);

  // Makes every view of `from`'s storage a view of the memory that begins where `home` does.
  void rehome(Tensor from, Tensor home);

 private:
  void add(size_t position);

  Script& script_;
  std::unordered_map<const Storage*, std::vector<Mention>> mentions_;
};

}  // namespace weft
