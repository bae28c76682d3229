#include "tests/support/devices.h"

#include <absl/strings/str_split.h>
#include <sys/mman.h>

#include <utility>

#include "common/node/processor.h"

namespace weft::test {
namespace {

class RemoteDevice final : public WrappedDevice {
 public:
  using WrappedDevice::WrappedDevice;

  Memory allocate(size_t bytes) override {
    blocks_.emplace_back(WrappedDevice::allocate(bytes), bytes);
    protect(PROT_NONE);
    return blocks_.back().first;
  }

  bool shares_host_memory() const override { return false; }
  bool accepts(const Operation& /*fused*/) const override { return false; }

  void upload(const Tensor& to, const void* from) override {
    queue_.emplace_back([this, to, from] { WrappedDevice::upload(to, from); });
  }

  void download(void* to, const Tensor& from) override {
    queue_.emplace_back([this, to, from] { WrappedDevice::download(to, from); });
  }

  Kernel compile(const Operation& operation) override {
    const Kernel kernel = WrappedDevice::compile(operation);
    return {[this, kernel](std::byte* scratch) { queue_.emplace_back([kernel, scratch] { kernel.launch(scratch); }); },
            kernel.scratch_bytes};
  }

  std::unique_ptr<Dock> open_dock(size_t bytes) override { return std::make_unique<LateDock>(*this, bytes); }

  void synchronize() override {
    protect(PROT_READ | PROT_WRITE);
    for (const auto& work : std::exchange(queue_, {})) work();
    protect(PROT_NONE);
  }

 private:
  // A download comes as late as it may: after all that is queued when the host waits for it.
  class LateDock final : public Dock {
   public:
    LateDock(RemoteDevice& device, size_t bytes) : device_(device), memory_(device.allocate_staging(bytes)) {}

    const Memory& memory() const override { return memory_; }
    void upload(const Tensor& to) override { device_.upload(to, memory_.get()); }
    void download(const Tensor& from) override { due_ = from; }
    void wait() override {
      if (due_) device_.download(memory_.get(), std::exchange(due_, {}));
      device_.synchronize();
    }

   private:
    RemoteDevice& device_;
    Memory memory_;
    Tensor due_;
  };

  void protect(int access) const {
    for (const auto& [memory, bytes] : blocks_) mprotect(memory.get(), bytes, access);
  }

  std::vector<std::pair<Memory, size_t>> blocks_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace

const std::vector<std::string>& test_devices() {
  static const char* const kChosen =
      std::getenv("WEFT_TEST_DEVICES");  // NOLINT(concurrency-mt-unsafe): before any test
  static const std::vector<std::string> kNames = absl::StrSplit(kChosen != nullptr ? kChosen : "cpu", ',');
  return kNames;
}

std::unique_ptr<Device> make_test_device(const DeviceSettings& settings) {
  static const Processor kProcessor = open_processor(test_devices().front());
  return kProcessor.make_device(settings);
}

bool tests_a_card() { return test_devices().front() != "cpu"; }

std::unique_ptr<Device> make_remote_device(const DeviceSettings& settings) {
  return std::make_unique<RemoteDevice>(settings);
}

}  // namespace weft::test
