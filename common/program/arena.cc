#include "common/program/arena.h"

#include <map>

namespace weft {
namespace {

// Aligned for any device. The extra 256 bytes keep equal-sized tensors that are read side by side, such as a weight
// and its updater state, out of each other's cache sets.
size_t footprint(const Storage& storage) { return round_up(static_cast<int64_t>(storage.bytes), 256) + 256; }

}  // namespace

Tensor Arena::reserve(Shape shape, DataType type) {
  Tensor tensor(std::move(shape), Layout::kRowMajor, type);
  tensor.storage()->temporary = false;
  places_.push_back({tensor.storage(), lasting_bytes_});
  lasting_bytes_ += footprint(*tensor.storage());
  return tensor;
}

void Arena::share(std::vector<Lifetime> temporaries) {
  // Largest first, each into the lowest gap among those that it lives beside.
  std::ranges::stable_sort(temporaries, std::greater(), [](const Lifetime& life) { return life.storage->bytes; });
  std::multimap<size_t, const Lifetime*> by_offset;
  for (const Lifetime& life : temporaries) {
    const size_t size = footprint(*life.storage);
    size_t offset = 0;
    for (const auto& [start, other] : by_offset) {
      if (other->last < life.first || life.last < other->first) continue;
      if (offset + size <= start) break;
      offset = std::max(offset, start + footprint(*other->storage));
    }
    by_offset.emplace(offset, &life);
    places_.push_back({life.storage, offset});
    temporary_bytes_ = std::max(temporary_bytes_, offset + size);
  }
}

void Arena::allocate(Device& device) {
  memory_ = device.allocate(lasting_bytes_ + temporary_bytes_);
  for (const auto& [storage, offset] : places_) {
    storage->address = memory_.get() + (storage->temporary ? lasting_bytes_ : 0) + offset;
  }
}

}  // namespace weft
