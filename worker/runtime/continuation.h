#pragma once

#include "worker/runtime/inference.h"

namespace weft {

// Gives one layer's output at the end of a text as that grows, and repeats as little work as the net allows.
//
// A net sees the last window of the text, or all of it if it looks back only through the state that it carries.
class Continuation {
 public:
  // The text will have no more than `most_tokens`.
  Continuation(const TrainedNet& net, int layer, int64_t most_tokens, std::unique_ptr<Device> device);

  // Adds one token or more. The result lasts until the next call.
  std::span<const float> add(std::span<const int32_t> tokens);

 private:
  std::span<const float> go_over_window();

  const int64_t length_;
  const bool has_window_;
  // None if the net takes only whole windows.
  const std::set<int64_t> stretches_;
  std::vector<int32_t> tokens_;
  // What `fed_` reads.
  std::span<const int32_t> in_hand_;
  Dataset fed_;
  Inference inference_;
  std::vector<float> output_;
};

}  // namespace weft
