#include <fmt/ranges.h>

#include <utility>

#include "common/device/cuda/convolutions.h"
#include "common/device/cuda/kernels.h"
#include "common/device/cuda/products.h"
#include "common/device/cuda/recording.h"
#include "common/device/cuda/teams.h"
#include "common/device/cuda_backend.h"
#include "common/error.h"

namespace weft::cuda {
namespace {

constexpr int kOldestCapability = 80;

class CudaDock final : public Dock {
 public:
  CudaDock(size_t bytes, cudaStream_t compute, cudaStream_t copies, cudaStream_t arrivals)
      : bytes_(bytes), memory_(allocate_pinned(bytes)), compute_(compute), copies_(copies), arrivals_(arrivals) {}

  const Memory& memory() const override { return memory_; }

  void upload(const Tensor& to) override {
    if (std::exchange(is_ahead_, false)) {
      check(cudaStreamWaitEvent(compute_, event_.get(), 0));
      check(cudaMemcpyAsync(to.data(), landing_.get(), to.bytes(), cudaMemcpyDeviceToDevice, compute_));
    } else {
      check(cudaMemcpyAsync(to.data(), memory_.get(), to.bytes(), cudaMemcpyHostToDevice, compute_));
    }
    check(cudaEventRecord(event_.get(), compute_));
  }

  void send_ahead() override {
    if (!landing_) landing_ = allocate(bytes_, arrivals_);
    check(cudaStreamWaitEvent(arrivals_, event_.get(), 0));
    check(cudaMemcpyAsync(landing_.get(), memory_.get(), bytes_, cudaMemcpyHostToDevice, arrivals_));
    check(cudaEventRecord(event_.get(), arrivals_));
    is_ahead_ = true;
  }

  void download(const Tensor& from) override {
    follow(copies_, compute_, event_);
    check(cudaMemcpyAsync(memory_.get(), from.data(), from.bytes(), cudaMemcpyDeviceToHost, copies_));
    check(cudaEventRecord(event_.get(), copies_));
  }

  void wait() override { check(cudaEventSynchronize(event_.get())); }

 private:
  size_t bytes_;
  // The second is on the card, for what is sent ahead.
  Memory memory_, landing_;
  bool is_ahead_ = false;
  cudaStream_t compute_, copies_, arrivals_;
  Event event_ = make_event();
};

// On the calling thread's card.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceSettings& settings)
      : bfloat16_(settings.bfloat16), tuner_(compute_.get(), settings.algorithms) {}

  Memory allocate(size_t bytes) override { return cuda::allocate(bytes, compute_.get()); }
  Memory allocate_staging(size_t bytes) override { return allocate_pinned(bytes); }
  bool shares_host_memory() const override { return false; }
  bool is_card() const override { return true; }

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
    bool aligned = true;
    for (const auto& tensors : {operands.reads, operands.writes}) {
      for (Tensor* tensor : tensors) {
        *tensor = *tensor ? tensor->moved_to(anywhere) : *tensor;
        aligned = aligned && Place(*tensor).alignment() == 16;
      }
    }
    return {[this, operation, aligned](std::byte* scratch) { run(operation, aligned, scratch, false); },
            run(rehearsed, aligned, anchor_.get(), true)};
  }

  std::function<void()> bundle(std::vector<Launch> launches) override {
    return [recording = std::make_shared<Recording>(std::move(launches), compute_.get())] { recording->play(); };
  }

  std::unique_ptr<Dock> open_dock(size_t bytes) override {
    return std::make_unique<CudaDock>(bytes, compute_.get(), copies_.get(), arrivals_.get());
  }

  void join(const TeamSettings& team) override { teams_.join(team); }
  void start(const Collective& collective) override { teams_.start(collective); }
  Algorithms algorithms() const override { return tuner_.algorithms(); }

 private:
  // Returns the scratch memory that it takes.
  size_t run(const Operation& operation, bool aligned, std::byte* scratch, bool rehearses) {
    Launcher launcher{compute_.get(), tuner_,  products_, convolutions_, std::bind_front(&CudaDevice::constant, this),
                      bfloat16_,      aligned, rehearses, scratch};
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
  Stream compute_ = make_stream(), copies_ = make_stream(), arrivals_ = make_stream();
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
