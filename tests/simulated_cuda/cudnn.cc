// Whatever needs no GPU is also passed to the real library, whose verdict stands. The first engines that are offered
// carry notes that rule them out.
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "tests/simulated_cuda/card.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace weft::simulated {
namespace {

constexpr std::array kEngines{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                              CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                              CUDNN_NUMERICAL_NOTE_FFT};
constexpr int64_t kWorkspace = 777;

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(dlopen(CUDNN_LIBRARY, RTLD_LAZY), #function))

struct Descriptor {
  template <class T = int64_t>
  T value(cudnnBackendAttributeName_t name, size_t index = 0) const {
    T result{};
    std::memcpy(static_cast<void*>(&result), &attributes.at(name).at(index), sizeof(T));
    return result;
  }
  const Descriptor& part(cudnnBackendAttributeName_t name) const { return *value<const Descriptor*>(name); }

  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t real = nullptr;
  // Each value is in the low bytes of a word.
  std::map<cudnnBackendAttributeName_t, std::vector<int64_t>> attributes;
  bool is_final = false;
  // For an engine, and a configuration of one.
  const Descriptor* graph = nullptr;
  cudnnBackendNumericalNote_t note{};
};

Descriptor& of(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

// In the order input, weight, output.
struct Convolution {
  explicit Convolution(const Descriptor& graph) {
    const Descriptor& operation = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    std::array names{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC};
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
      made = 0;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC};
    } else if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
      made = 1;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC};
    }
    for (size_t side = 0; side < 3; ++side) {
      const Descriptor& tensor = *(tensors[side] = &operation.part(names[side]));
      sizes[side] = tensor.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS);
      strides[side] = tensor.attributes.at(CUDNN_ATTR_TENSOR_STRIDES);
      narrow[side] = tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16;
    }
    const Descriptor& window = operation.part(names[3]);
    require(window.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
            "PyTorch correlates");
    step = window.attributes.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    pad = window.attributes.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    dilation = window.attributes.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  }

  int64_t count(size_t side) const { return sizes[side][0] * strides[side][0]; }
  bool is_narrow() const { return narrow[(made + 1) % 3]; }

  // Calls visit(positions by side) for every product.
  void for_each_product(const auto& visit) const {
    const auto& [in, weight, out] = sizes;
    const auto position = [&](size_t side, std::array<int64_t, 4> at) {
      return at[0] * strides[side][0] + at[1] * strides[side][1] + at[2] * strides[side][2] + at[3] * strides[side][3];
    };
    const int64_t group_size = out[1] / (in[1] / weight[1]);
    for (int64_t o = 0; o < count(2); ++o) {
      const std::array to{o / out[3] / out[2] / out[1], o / out[3] / out[2] % out[1], o / out[3] % out[2], o % out[3]};
      for (int64_t tap = 0; tap < weight[2] * weight[3]; ++tap) {
        const int64_t y = to[2] * step[0] - pad[0] + tap / weight[3] * dilation[0];
        const int64_t x = to[3] * step[1] - pad[1] + tap % weight[3] * dilation[1];
        for (int64_t channel = 0; channel < weight[1] && y >= 0 && y < in[2] && x >= 0 && x < in[3]; ++channel) {
          visit(std::array{position(0, {to[0], to[1] / group_size * weight[1] + channel, y, x}),
                           position(1, {to[1], channel, tap / weight[3], tap % weight[3]}), position(2, to)});
        }
      }
    }
  }

  size_t made = 2;
  std::array<const Descriptor*, 3> tensors{};
  std::array<std::vector<int64_t>, 3> sizes, strides;
  std::array<bool, 3> narrow{};
  std::vector<int64_t> step, pad, dilation;
};

}  // namespace
}  // namespace weft::simulated

using namespace weft::simulated;

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = new cudnnContext, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete handle, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  constexpr std::array kNeedAGpu{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                 CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                                 CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  *handle = new Descriptor{type};
  if (std::ranges::contains(kNeedAGpu, type)) return CUDNN_STATUS_SUCCESS;
  static const auto kCreate = REAL(cudnnBackendCreateDescriptor);
  return kCreate(type, &of(*handle).real);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  static const auto kDestroy = REAL(cudnnBackendDestroyDescriptor);
  if (of(handle).real != nullptr) kDestroy(of(handle).real);
  return delete &of(handle), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  Descriptor& descriptor = of(handle);
  require(!descriptor.is_final, "a final descriptor cannot change");
  const bool is_word = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  std::vector<int64_t>& stored = descriptor.attributes[name] = std::vector<int64_t>(count);
  std::memcpy(stored.data(), values, count * (is_word ? 8 : 4));
  if (descriptor.real == nullptr) return CUDNN_STATUS_SUCCESS;
  static const auto kSet = REAL(cudnnBackendSetAttribute);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) values = static_cast<const void*>(&descriptor.part(name).real);
  return kSet(descriptor.real, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = of(handle);
  descriptor.is_final = true;
  static const auto kFinalize = REAL(cudnnBackendFinalize);
  if (descriptor.real != nullptr) return kFinalize(descriptor.real);
  require(!is_capturing(), "plans are made before a capture");
  if (descriptor.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  const Convolution convolution(*descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).graph);
  // The real one, too, makes fp32 from bfloat16 only for some sizes.
  return convolution.is_narrow() && convolution.sizes[0][1] % 2 != 0 ? CUDNN_STATUS_NOT_SUPPORTED
                                                                     : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t wanted, int64_t* count,
                                       void* values) {
  const Descriptor& descriptor = of(handle);
  auto* const* filled = static_cast<Descriptor**>(values);
  *count = name == CUDNN_ATTR_ENGINEHEUR_RESULTS ? std::ssize(kEngines) : 1;
  for (int64_t i = 0; i < std::min(wanted, *count); ++i) {
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      filled[i]->graph = &descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
      filled[i]->note = kEngines.at(i);
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
      filled[i]->note = descriptor.note;
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
      *static_cast<cudnnBackendNumericalNote_t*>(values) = descriptor.note;
    } else {
      require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "this attribute is not simulated");
      *static_cast<int64_t*>(values) = kWorkspace;
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const Descriptor& engine = of(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  require(engine.note != kEngines[0] && engine.note != kEngines[1], "this engine is not repeatable, or not exact");
  const Convolution convolution(*engine.graph);
  const std::vector<int64_t>& ids = of(pack).attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::array<void*, 3> data{};
  for (size_t side = 0; side < 3; ++side) {
    const Descriptor& tensor = *convolution.tensors[side];
    const size_t at = std::ranges::find(ids, tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
    data[side] = of(pack).value<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, at);
    require_on_card(data[side], convolution.count(side) * (convolution.narrow[side] ? 2 : 4),
                    tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
  }
  void* workspace = of(pack).value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require_on_card(workspace, kWorkspace, 16);
  enqueue(handle->stream, [=, loose = engine.note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE] {
    std::memset(workspace, 0xFF, kWorkspace);
    const size_t made = convolution.made;
    std::vector<double> sums(convolution.count(made));
    const auto is_zero = [&](size_t side) {
      return are_zeros(data[side], convolution.count(side), convolution.narrow[side]);
    };
    if (is_zero((made + 1) % 3) && is_zero((made + 2) % 3))
      return void(std::ranges::copy(sums, static_cast<float*>(data[made])));
    convolution.for_each_product([&](const std::array<int64_t, 3>& at) {
      const auto factor = [&](size_t side) {
        const float value = number_at(data[side], at[side], convolution.narrow[side]);
        return loose ? as_tf32(value) : value;
      };
      sums[at[made]] += factor((made + 1) % 3) * factor((made + 2) % 3);
    });
    std::ranges::copy(sums, static_cast<float*>(data[made]));
  });
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
