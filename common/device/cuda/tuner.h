#pragma once

#include "common/device/cuda/launcher.h"

namespace weft::cuda {

// Chooses among a library's ways to solve a problem, and remembers.
class Tuner {
 public:
  // Gives zeroed memory of this many numbers, to stand in for what lies at the place.
  using StandIn = std::function<void*(const Place&, int64_t count)>;
  // Makes a function that launches any way, by its position.
  using Trial = std::function<std::function<void(size_t way)>(const StandIn&)>;

  Tuner(cudaStream_t stream, Algorithms known) : stream_(stream), algorithms_(std::move(known)) {}

  // The library's favourite comes first among the `ways`.
  size_t choose(const std::string& problem, double products, size_t ways, const Trial& trial);
  const Algorithms& algorithms() const { return algorithms_; }

 private:
  size_t fastest(size_t ways, const Trial& trial) const;

  cudaStream_t stream_;
  Algorithms algorithms_;
};

}  // namespace weft::cuda
