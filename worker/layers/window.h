#pragma once

#include "worker/layers/definition.h"

// The settings that convolution and pooling share.
namespace weft {

// A field of one number or two, as {height, width}.
std::array<int64_t, 2> read_pair(const google::protobuf::Message& config, const char* field,
                                 const google::protobuf::RepeatedField<int64_t>& values, int64_t lowest,
                                 std::array<int64_t, 2> if_unset);

// The images that result from sliding the window over the request's input.
TensorSpec slide(const LayerRequest& request, const Window& window, int64_t channels);

}  // namespace weft
