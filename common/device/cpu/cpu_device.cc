#include "common/device/cpu/cpu_device.h"

#include <hwy/targets.h>
#include <omp.h>
#include <pmmintrin.h>
#include <sys/mman.h>

#include <cstring>

#include "common/device/cpu/kernels.h"
#include "common/device/cpu/parallel.h"
#include "common/error.h"
#include "common/text.h"

namespace weft {
namespace {

constexpr int64_t kPage = 4096;
constexpr int64_t kHugePage = int64_t{2} << 20;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceSettings& settings) : bfloat16_(settings.bfloat16) {
    // So that ONEDNN_MAX_CPU_ISA holds Weft's own kernels back too. Wider targets have lower bits.
    if (!cpu::onednn::uses_avx512()) hwy::DisableTargets(HWY_AVX2 - 1);
    // Until the vector width is chosen, a kernel's pointer leads to a stub that probes the processor on every call.
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
    omp_set_num_threads(settings.threads);
    // Updater state decays into denormals, which many processors handle a hundred times slower.
#pragma omp parallel
    {
      _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
      _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
    }
  }

  Memory allocate(size_t bytes) override {
    const auto wanted = static_cast<int64_t>(bytes);
    // The kernel aligns a mapping of whole huge pages to them.
    const int64_t size = round_up(std::max<int64_t>(wanted, 1), wanted >= kHugePage ? kHugePage : kPage);
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw RunError("cannot allocate {}: {}", format_bytes(bytes), describe_errno(errno));
    madvise(mapping, size, MADV_HUGEPAGE);
    auto* start = static_cast<std::byte*>(mapping);
    // Take the page faults now, not during the first steps.
    cpu::parallel_for(size / kPage, kPage, [start](Range pages) {
      for (int64_t page = pages.begin; page < pages.end; ++page) start[page * kPage] = std::byte{0};
    });
    return {start, [size](std::byte* address) { munmap(address, size); }};
  }

  Memory allocate_staging(size_t bytes) override { return allocate(bytes); }
  bool shares_host_memory() const override { return true; }

  void upload(const Tensor& to, const void* from) override { std::memcpy(to.data(), from, to.bytes()); }
  void download(void* to, const Tensor& from) override { std::memcpy(to, from.data(), from.bytes()); }
  void synchronize() override {}

  bool accepts(const Operation& fused) const override {
    if (has_bfloat16(fused)) return bfloat16_ && cpu::takes_bfloat16(fused);
    return std::visit(
        [](const auto& op) {
          if constexpr (requires { cpu::accepts(op); }) return cpu::accepts(op);
          return true;
        },
        fused);
  }

  Kernel compile(const Operation& operation) override {
    return std::visit(
        [&](const auto& op) {
          if constexpr (requires { cpu::compile_in_bfloat16(op); }) {
            if (bfloat16_) return cpu::compile_in_bfloat16(op);
          }
          return cpu::compile(op);
        },
        operation);
  }

 private:
  bool bfloat16_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const DeviceSettings& settings) {
  return std::make_unique<CpuDevice>(settings);
}

bool cpu_multiplies_bfloat16() { return cpu::onednn::multiplies_bfloat16(); }

}  // namespace weft
