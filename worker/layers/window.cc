#include "worker/layers/window.h"

namespace weft {

std::array<int64_t, 2> read_pair(const google::protobuf::Message& config, const char* field,
                                 const google::protobuf::RepeatedField<int64_t>& values, int64_t lowest,
                                 std::array<int64_t, 2> if_unset) {
  constexpr int kLargestSide = 1 << 15;
  check_number(config, field, static_cast<double>(lowest), kLargestSide);
  if (values.size() > 2) {
    throw FieldError(config, field, "{} has {} numbers, but takes one, or two for height and width", field,
                     values.size());
  }
  return values.empty() ? if_unset : std::array{values[0], values[values.size() - 1]};
}

TensorSpec slide(const LayerRequest& request, const Window& window, int64_t channels) {
  const Shape& input = request.images();
  Shape output{input[0], channels};
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t room = input[2 + axis] + 2 * window.pad[axis] - window.span(axis);
    if (room < 0) {
      request.refuse("has a {}x{} kernel, which is larger than its input {}; use a smaller kernel or more pad",
                     window.span(0), window.span(1), describe_batch(input));
    }
    output.push_back(room / window.stride[axis] + 1);
  }
  return {output, Layout::kChannelsLast};
}

}  // namespace weft
