#include "common/device/cuda/convolutions.h"

#include <cudnn.h>
#include <fmt/ranges.h>

#include <deque>
#include <optional>

namespace weft::cuda {
namespace {

constexpr size_t kMostWays = 8;
// A way that wants more is taken only if there is no other.
constexpr int64_t kMostWorkspace = int64_t{512} << 20;
constexpr std::array<int64_t, 3> kTensorIds{'x', 'w', 'y'};

void check(cudnnStatus_t status, const Location& where = Location::current()) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN", cudnnGetErrorString(status), where);
}

// How cuDNN is told anything: a descriptor is given attributes, and then finalised.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle));
    handle_.reset(handle);
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  void set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::span<const T> values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), static_cast<const void*>(values.data())));
  }
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    set_all<T>(name, type, {&value, 1});
  }
  void set(cudnnBackendAttributeName_t name, std::span<const int64_t> values) {
    set_all(name, CUDNN_TYPE_INT64, values);
  }
  void set(cudnnBackendAttributeName_t name, int64_t value) { set(name, CUDNN_TYPE_INT64, value); }
  void set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  // Returns how many values there are. Descriptors among them must exist already, and are filled in.
  template <class T>
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::span<T> values) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count, static_cast<void*>(values.data())));
    return count;
  }

  void finalise() const { check(cudnnBackendFinalize(get())); }
  // For those that cuDNN may well refuse.
  bool try_to_finalise() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

 private:
  Owner<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

// cuDNN's names for the parts of the operation that makes one side.
struct Vocabulary {
  cudnnBackendDescriptorType_t operation;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
  cudnnBackendAttributeName_t window, alpha, beta;
};

constexpr std::array<Vocabulary, 3> kVocabularies{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
}};

bool is_narrow(const Convolution& convolution) {
  return std::ranges::contains(convolution.places, DataType::kBFloat16, &Place::type);
}

// A convolution, as the library knows it.
class Problem {
 public:
  Problem(cudnnHandle_t handle, const Convolution& convolution) : handle_(handle) {
    const Descriptor& operation = describe(convolution);
    Descriptor& graph = descriptors_.emplace_back(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    if (!operation.try_to_finalise() || !graph.try_to_finalise()) return;
    const bool exact = !convolution.loose && !is_narrow(convolution);
    add_ways(graph, CUDNN_HEUR_MODE_A, exact, kMostWorkspace);
    // Slow engines that take any size.
    if (ways_.empty() && !is_narrow(convolution)) add_ways(graph, CUDNN_HEUR_MODE_FALLBACK, exact, INT64_MAX);
  }

  size_t ways() const { return ways_.size(); }
  int64_t workspace_bytes(size_t way) const { return ways_[way].workspace_bytes; }

  void launch(size_t way, const std::array<Place, 3>& places, void* workspace) const {
    const std::array addresses{places[0].address, places[1].address, places[2].address};
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds);
    arguments.set_all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
    arguments.finalise();
    check(cudnnBackendExecute(handle_, ways_[way].plan.get(), arguments.get()));
  }

  std::optional<size_t> chosen;

 private:
  struct Way {
    Descriptor configuration, plan;
    int64_t workspace_bytes = 0;
  };

  // Not yet finalised.
  const Descriptor& describe(const Convolution& convolution) {
    const Vocabulary& words = kVocabularies[convolution.made];
    Descriptor& operation = descriptors_.emplace_back(words.operation);
    for (size_t side = 0; side < 3; ++side) {
      const Place& place = convolution.places[side];
      Descriptor& tensor = descriptors_.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
      tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
                 place.type == DataType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT);
      tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, convolution.shapes[side]);
      tensor.set(CUDNN_ATTR_TENSOR_STRIDES, dense_strides(convolution.shapes[side], Layout::kChannelsLast));
      tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, kTensorIds[side]);
      tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, place.alignment());
      tensor.finalise();
      operation.set(words.tensors[side], tensor);
    }
    // The groups follow from the tensors' channels.
    Descriptor& window = descriptors_.emplace_back(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
    window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
    window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, convolution.window.pad);
    window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, convolution.window.pad);
    window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, convolution.window.dilation);
    window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, convolution.window.stride);
    window.finalise();
    operation.set(words.window, window);
    operation.set(words.alpha, CUDNN_TYPE_FLOAT, 1.0F);
    operation.set(words.beta, CUDNN_TYPE_FLOAT, 0.0F);
    return operation;
  }

  // With `exact`, tensor cores are ruled out, since they would take fp32 as TF32.
  static bool is_sound(const Descriptor& configuration, bool exact) {
    const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t filled = engine.get();
    configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(&filled, 1));
    // With room for those of later versions.
    std::vector<cudnnBackendNumericalNote_t> notes(4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(notes)));
    return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
      return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
             note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
             note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 || (exact && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    });
  }

  void add_ways(const Descriptor& graph, cudnnBackendHeurMode_t mode, bool exact, int64_t most_workspace) {
    Descriptor& heuristics = descriptors_.emplace_back(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_to_finalise()) return;
    const auto read = [&](std::span<cudnnBackendDescriptor_t> into) {
      return heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, into);
    };
    std::vector<Descriptor> configurations;
    std::vector<cudnnBackendDescriptor_t> handles(read({}));
    for (auto& handle : handles) handle = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const auto count = std::min<size_t>(read(handles), handles.size());
    for (size_t i = 0; i < count && ways_.size() < kMostWays; ++i) {
      if (!is_sound(configurations[i], exact)) continue;
      Way way{std::move(configurations[i]), Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)};
      way.plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
      way.plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, way.configuration);
      if (!way.plan.try_to_finalise()) continue;
      way.plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::span(&way.workspace_bytes, 1));
      if (way.workspace_bytes <= most_workspace) ways_.push_back(std::move(way));
    }
  }

  cudnnHandle_t handle_;
  // Plans may refer to what they were made from.
  std::deque<Descriptor> descriptors_;
  std::vector<Way> ways_;
};

}  // namespace

std::string Convolution::name() const {
  std::string text = std::array{"input gradient", "weight gradient", "convolution"}[made];
  for (size_t side = 0; side < 3; ++side)
    text += fmt::format(" {}/{}", fmt::join(shapes[side], "x"), places[side].alignment());
  return fmt::format("{} stride {} pad {} dilation {} {}{}", text, fmt::join(window.stride, "x"),
                     fmt::join(window.pad, "x"), fmt::join(window.dilation, "x"), is_narrow(*this) ? "bf16" : "fp32",
                     loose ? " tf32" : "");
}

double Convolution::products() const {
  const Shape& weight = shapes[kWeight];
  return static_cast<double>(element_count(shapes[kOutput])) * static_cast<double>(weight[1] * weight[2] * weight[3]);
}

Convolution Convolution::with_stand_ins(const Tuner::StandIn& stand_in) const {
  Convolution copy = *this;
  for (size_t side = 0; side < 3; ++side)
    copy.places[side].address = stand_in(places[side], element_count(shapes[side]));
  return copy;
}

struct Convolutions::Library {
  Problem& problem(const Convolution& convolution) {
    // Only now, since it loads much, and many nets have no convolution.
    if (!handle) {
      cudnnHandle_t created = nullptr;
      check(cudnnCreate(&created));
      handle.reset(created);
      check(cudnnSetStream(created, stream));
    }
    return problems.try_emplace(convolution.name(), handle.get(), convolution).first->second;
  }

  Tuner& tuner;
  cudaStream_t stream;
  Owner<cudnnHandle_t, cudnnDestroy> handle;
  std::map<std::string, Problem> problems;
};

Convolutions::Convolutions(Tuner& tuner, cudaStream_t stream) : library_(std::make_unique<Library>(tuner, stream)) {}

Convolutions::~Convolutions() = default;

bool Convolutions::offers(const Convolution& convolution) { return library_->problem(convolution).ways() > 0; }

void Convolutions::convolve(Launcher& launcher, const Convolution& convolution) {
  Problem& problem = library_->problem(convolution);
  if (problem.ways() == 0)
    fail("cuDNN", "it has no repeatable algorithm for " + convolution.name(), Location::current());
  const auto trial = [&](const Tuner::StandIn& stand_in) {
    const std::array places = convolution.with_stand_ins(stand_in).places;
    int64_t bytes = 0;
    for (size_t way = 0; way < problem.ways(); ++way) bytes = std::max(bytes, problem.workspace_bytes(way));
    return [&problem, places, workspace = stand_in({}, ceil_div(bytes, 4))](size_t way) {
      problem.launch(way, places, workspace);
    };
  };
  if (!problem.chosen)
    problem.chosen = library_->tuner.choose(convolution.name(), convolution.products(), problem.ways(), trial);
  void* workspace = launcher.lend(problem.workspace_bytes(*problem.chosen));
  if (!launcher.rehearses) problem.launch(*problem.chosen, convolution.places, workspace);
}

std::string Convolutions::version() {
  const size_t number = cudnnGetVersion();
  return fmt::format("cuDNN {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

}  // namespace weft::cuda
