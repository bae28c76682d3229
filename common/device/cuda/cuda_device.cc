#include <fmt/ranges.h>

#include <utility>

#include "common/device/cuda/convolutions.h"
#include "common/device/cuda/kernels.h"
#include "common/device/cuda/products.h"
#include "common/device/cuda/teams.h"
#include "common/device/cuda_backend.h"
#include "common/error.h"

namespace weft::cuda {
namespace {

constexpr int kOldestCapability = 80;

class CudaDock final : public Dock {
 public:
  CudaDock(size_t bytes, cudaStream_t compute, cudaStream_t copies)
      : memory_(allocate_pinned(bytes)), compute_(compute), copies_(copies) {}

  const Memory& memory() const override { return memory_; }

  void upload(const Tensor& to) override {
    check(cudaMemcpyAsync(to.data(), memory_.get(), to.bytes(), cudaMemcpyHostToDevice, compute_));
    check(cudaEventRecord(event_.get(), compute_));
  }

  void download(const Tensor& from) override {
    follow(copies_, compute_, event_);
    check(cudaMemcpyAsync(memory_.get(), from.data(), from.bytes(), cudaMemcpyDeviceToHost, copies_));
    check(cudaEventRecord(event_.get(), copies_));
  }

  void wait() override { check(cudaEventSynchronize(event_.get())); }

 private:
  Memory memory_;
  cudaStream_t compute_, copies_;
  Event event_ = make_event();
};

// Launches that are replayed as one graph, from their second time on.
class Recording {
 public:
  Recording(std::function<void()> launches, cudaStream_t stream) : launches_(std::move(launches)), stream_(stream) {}

  void play() {
    // The first time loads kernels, which is not allowed during a capture; and many programs run only once.
    if (!std::exchange(has_run_, true)) return launches_();
    if (!graph_) capture();
    check(cudaGraphLaunch(graph_.get(), stream_));
  }

 private:
  void capture() {
    // Other threads' devices go on as they please.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    std::exception_ptr failure;
    try {
      launches_();
    } catch (...) {
      failure = std::current_exception();
    }
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
    const Owner<cudaGraph_t, cudaGraphDestroy> owner(captured);
    if (failure) std::rethrow_exception(failure);
    check(status);
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, captured, 0));
    graph_.reset(graph);
  }

  std::function<void()> launches_;
  cudaStream_t stream_;
  bool has_run_ = false;
  Owner<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

// On the calling thread's card.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceSettings& settings)
      : bfloat16_(settings.bfloat16), tuner_(compute_.get(), settings.algorithms) {}

  Memory allocate(size_t bytes) override { return cuda::allocate(bytes, compute_.get()); }
  Memory allocate_staging(size_t bytes) override { return allocate_pinned(bytes); }
  bool shares_host_memory() const override { return false; }

  void upload(const Tensor& to, const void* from) override {
    check(cudaMemcpyAsync(to.data(), from, to.bytes(), cudaMemcpyHostToDevice, compute_.get()));
  }
  void download(void* to, const Tensor& from) override {
    check(cudaMemcpyAsync(to, from.data(), from.bytes(), cudaMemcpyDeviceToHost, compute_.get()));
  }
  void synchronize() override { check(cudaStreamSynchronize(compute_.get())); }

  bool accepts(const Operation& fused) const override {
    const auto* product = std::get_if<op::Matmul>(&fused);
    if (product != nullptr && product->update) return false;
    return bfloat16_ || !has_bfloat16(fused);
  }

  Kernel compile(const Operation& operation) override {
    // The rehearsal's tensors lie in a storage that has an address already, as far in as they will in their own.
    Operation rehearsed = operation;
    const Tensor anywhere({1});
    anywhere.storage()->address = anchor_.get();
    const Operands operands = operands_of(rehearsed);
    for (const auto& tensors : {operands.reads, operands.writes}) {
      for (Tensor* tensor : tensors) *tensor = *tensor ? tensor->moved_to(anywhere) : *tensor;
    }
    return {[this, operation](std::byte* scratch) { run(operation, scratch, false); },
            run(rehearsed, anchor_.get(), true)};
  }

  std::function<void()> bundle(std::function<void()> launches) override {
    return [recording = std::make_shared<Recording>(std::move(launches), compute_.get())] { recording->play(); };
  }

  std::unique_ptr<Dock> open_dock(size_t bytes) override {
    return std::make_unique<CudaDock>(bytes, compute_.get(), copies_.get());
  }

  void join(const TeamSettings& team) override { teams_.join(team); }
  void start(const Collective& collective) override { teams_.start(collective); }
  Algorithms algorithms() const override { return tuner_.algorithms(); }

 private:
  // Returns the scratch memory that it takes.
  size_t run(const Operation& operation, std::byte* scratch, bool rehearses) {
    Launcher launcher{compute_.get(), products_, convolutions_, std::bind_front(&CudaDevice::constant, this),
                      bfloat16_,      rehearses, scratch};
    std::visit([&](const auto& op) { launch(launcher, op); }, operation);
    return launcher.peak;
  }

  const float* constant(const std::vector<float>& numbers) {
    const auto [entry, is_new] = constants_.try_emplace(numbers);
    if (is_new) {
      const size_t bytes = numbers.size() * sizeof(float);
      entry->second = allocate(bytes);
      check(cudaMemcpyAsync(entry->second.get(), entry->first.data(), bytes, cudaMemcpyHostToDevice, compute_.get()));
    }
    return reinterpret_cast<const float*>(entry->second.get());
  }

  const bool bfloat16_;
  Stream compute_ = make_stream(), copies_ = make_stream();
  const Memory anchor_ = cuda::allocate(1, compute_.get());
  std::map<std::vector<float>, Memory> constants_;
  Tuner tuner_;
  Products products_{tuner_};
  Convolutions convolutions_{tuner_, compute_.get()};
  Teams teams_{compute_.get()};
};

class Backend final : public CudaBackend {
 public:
  int count() const override {
    int cards = 0;
    const cudaError_t status = cudaGetDeviceCount(&cards);
    if (status == cudaErrorInsufficientDriver)
      throw InputError("there is no NVIDIA driver, or it is too old for CUDA {}", CUDART_VERSION / 1000);
    if (status != cudaSuccess) throw InputError("CUDA finds no GPU: {}", cudaGetErrorString(status));
    return cards;
  }

  CardFacts inspect(int index) const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index));
    const std::span uuid(reinterpret_cast<const uint8_t*>(properties.uuid.bytes), sizeof(properties.uuid.bytes));
    CardFacts facts{properties.name, fmt::format("{:02x}", fmt::join(uuid, "")), 0, 0,
                    10 * properties.major + properties.minor};
    if (facts.capability < kOldestCapability) {
      throw InputError("cuda:{} is a {} with sm_{}, but Weft needs sm_{} (Ampere) or later", index, facts.name,
                       facts.capability, kOldestCapability);
    }
    if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess)
      throw InputError("cuda:{} cannot be used: {}", index, cudaGetErrorString(status));
    check(cudaMemGetInfo(&facts.free_memory, &facts.memory));
    return facts;
  }

  std::unique_ptr<Device> open(int index, const DeviceSettings& settings) const override {
    check(cudaSetDevice(index));
    return std::make_unique<CudaDevice>(settings);
  }

  std::string versions() const override {
    return fmt::format("CUDA {}.{}, {}, {}, {}", CUDART_VERSION / 1000, CUDART_VERSION / 10 % 100, Products::version(),
                       Convolutions::version(), Teams::version());
  }
};

}  // namespace
}  // namespace weft::cuda

__attribute__((visibility("default"))) const weft::CudaBackend* weft::weft_cuda_backend(const char* version) {
  static const cuda::Backend kBackend;
  return std::string_view(version) == WEFT_VERSION ? &kBackend : nullptr;
}
