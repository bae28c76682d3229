#pragma once

#include <vector>

#include "common/device/device.h"

namespace weft {

// All of one node's device memory, allocated once: first what lasts, then a region in which every program lays out its
// own temporaries, since only one runs at a time.
class Arena {
 public:
  // A temporary, and the positions of the first and last instructions that use it.
  struct Lifetime {
    std::shared_ptr<Storage> storage;
    size_t first, last;
  };

  // A tensor that starts as zeros and keeps its place.
  Tensor reserve(Shape shape, DataType type = DataType::kFloat32);
  // Lays out one program's temporaries. Those that are never live together may share memory.
  void share(std::vector<Lifetime> temporaries);

  size_t lasting_bytes() const { return lasting_bytes_; }
  size_t temporary_bytes() const { return temporary_bytes_; }

  // Gives every storage its address.
  void allocate(Device& device);
  const Memory& memory() const { return memory_; }

 private:
  struct Place {
    std::shared_ptr<Storage> storage;
    size_t offset;
  };

  std::vector<Place> places_;
  size_t lasting_bytes_ = 0;
  size_t temporary_bytes_ = 0;
  Memory memory_;
};

}  // namespace weft
