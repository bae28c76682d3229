#pragma once

#include "common/device/cpu/cpu_device.h"

namespace weft::test {

// What the tests run on: the names in $WEFT_TEST_DEVICES, which a cluster's nodes take in turn, or else the CPU.
const std::vector<std::string>& test_devices();
// The first of them.
std::unique_ptr<Device> make_test_device(const DeviceSettings& settings);
bool tests_a_card();

// The CPU, for tests to change one thing about.
class WrappedDevice : public Device {
 public:
  explicit WrappedDevice(const DeviceSettings& settings) : cpu_(make_cpu_device(settings)) {}

  Memory allocate(size_t bytes) override { return cpu_->allocate(bytes); }
  Memory allocate_staging(size_t bytes) override { return cpu_->allocate_staging(bytes); }
  bool shares_host_memory() const override { return true; }
  void upload(const Tensor& to, const void* from) override { cpu_->upload(to, from); }
  void download(void* to, const Tensor& from) override { cpu_->download(to, from); }
  void synchronize() override {}
  bool accepts(const Operation& fused) const override { return cpu_->accepts(fused); }
  Kernel compile(const Operation& operation) override { return cpu_->compile(operation); }

 private:
  std::unique_ptr<Device> cpu_;
};

// As unlike the CPU as the interface allows: the host faults if it touches the device's memory, nothing runs until
// synchronize(), and nothing is fused.
std::unique_ptr<Device> make_remote_device(const DeviceSettings& settings);

}  // namespace weft::test
