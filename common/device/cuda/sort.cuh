#ifndef WEFT_CUDA_SORT
#define WEFT_CUDA_SORT

#include <cub/device/device_radix_sort.cuh>

#include "common/device/cuda/launcher.h"

namespace weft::cuda {

// Stable, and by the lowest `bits` of the keys.
inline void sort_pairs(Launcher& launcher, const uint32_t* keys, uint32_t* sorted_keys, const int32_t* values,
                       int32_t* sorted_values, int count, int bits) {
  size_t bytes = 0;
  const auto sort = [&](void* room) {
    check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, sorted_keys, values, sorted_values, count, 0, bits,
                                          launcher.stream));
  };
  sort(nullptr);
  void* room = launcher.lend(bytes);
  if (!launcher.rehearses) sort(room);
}

}  // namespace weft::cuda

#endif
