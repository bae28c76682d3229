#include <gtest/gtest.h>
#include <csignal>
#include <thread>

#include <atomic>

#include "cli/planned_job.h"
#include "common/program/optimise.h"
#include "tests/support/devices.h"
#include "tests/support/training.h"
#include "tests/support/workbench.h"
#include "worker/connection/connection.h"

namespace {

// Every tensor of the job below is at least this large.
constexpr size_t kTensorBytes = 16384;
std::atomic<int> tensor_sized_allocations = 0;

void note(size_t bytes) {
  if (bytes >= kTensorBytes) ++tensor_sized_allocations;
}

}  // namespace

#ifndef WEFT_SANITIZED  // the sanitizers bring their own
// These stand in front of the C library's, for the whole test program and every library in it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  note(bytes);
  return __libc_malloc(bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  note(bytes);
  return __libc_memalign(alignment, bytes);
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#endif

namespace weft::test {
namespace {

TEST(Memory, ASteadyStepAllocatesNoTensors) {
  struct Counting : WrappedDevice {
    using WrappedDevice::WrappedDevice;
    Memory allocate(size_t bytes) override {
      note(kTensorBytes);
      return WrappedDevice::allocate(bytes);
    }
    Memory allocate_staging(size_t bytes) override { return allocate(bytes); }
  };
  const Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", R"(batch_size: 128
      data { train { random { shape: [16, 6, 6] classes: 64 samples: 256 } } }
      net { layer { conv { channels: 32 kernel: 3 } } layer { relu {} } layer { max_pool { kernel: 2 } }
            layer { flatten {} } layer { dense { units: 128 } partition: OUTPUT } layer { tanh {} }
            layer { dense { units: 64 } partition: INPUT } layer { softmax_loss {} } }
      updater { adamw {} })");
  for (const char* cluster : {"", "cluster { workers: 2 }", "cluster { workers: 2 servers: 1 }"}) {
    const auto allocations_in = [&](const char* steps) {
      tensor_sized_allocations = 0;
      train_on_threads(job, {steps, cluster},
                       [](const DeviceSettings& settings) { return std::make_unique<Counting>(settings); });
      return tensor_sized_allocations.load();
    };
    allocations_in("steps: 2");  // fills oneDNN's cache of compiled code
    const int few = allocations_in("steps: 2");
    EXPECT_GT(few, 0);
    EXPECT_EQ(allocations_in("steps: 40"), few) << cluster;
  }
}

TEST(Memory, APipelineNeedsNoMoreForMoreMicroBatches) {
  const Scratch scratch;
  const std::string job = scratch.write("job.pbtxt", R"(steps: 1 data { train { random { shape: 64 classes: 64 } } }
      net { layer { dense { units: 2048 } workers: 0 } layer { tanh {} } layer { dense { units: 64 } workers: 1 }
            layer { softmax_loss {} } } updater { sgd {} })");
  const auto budgets = [&](int count) {
    const std::string setting =
        fmt::format("batch_size: {} cluster {{ workers: 2 micro_batches: {} }}", 64 * count, count);
    return budgets_of(job, {setting});
  };
  for (const int worker : {0, 1}) EXPECT_LE(budgets(64)[worker].temporary_bytes, budgets(8)[worker].temporary_bytes);
}

TEST(Memory, IsFlatOverThousandsOfStepsAndWhileAReceiverIsPaused) {
  const Scratch scratch;
  const Weft weft({"train", in_source("tests/reference/hybrid.pbtxt"), "--processes", "--out", scratch / "run", "--set",
                   "steps: 1000000000 checkpoint { every_steps: 100 }"});
  const auto await_step = [&](int64_t step) {
    ASSERT_TRUE(eventually([&] { return std::ranges::count(read_file(scratch / "run/metrics.jsonl"), '\n') >= step; }));
  };
  await_step(300);
  std::map<std::string, int> processes = weft.children();
  ASSERT_EQ(processes.size(), 5);
  processes["coordinator"] = weft.pid();
  std::map<int, int64_t> before;
  for (const auto& [name, pid] : processes) before[pid] = kilobytes_of(pid, "RssAnon");
  await_step(1500);
  kill(processes.at("worker 2"), SIGSTOP);
  std::this_thread::sleep_for(std::chrono::seconds(1));
  // A tensor a step would be tens of megabytes.
  for (const auto& [name, pid] : processes) EXPECT_LT(kilobytes_of(pid, "RssAnon"), before[pid] + 2048) << name;
}

TEST(Memory, TemporariesThatLiveTogetherNeverOverlapAndOthersShare) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  std::vector<Arena::Lifetime> lives;
  size_t total = 0;
  for (int i = 0; i < 300; ++i) {
    const size_t first = random() % 200;
    lives.push_back({std::make_shared<Storage>(Storage{.bytes = 1 + random() % 20000}), first, first + random() % 20});
    total += lives.back().storage->bytes;
  }
  Arena arena;
  arena.share(lives);
  arena.allocate(*make_cpu_device({1}));
  EXPECT_LT(arena.temporary_bytes(), total / 4);
  for (const Arena::Lifetime& a : lives) {
    for (const Arena::Lifetime& b : lives) {
      if (&a == &b || a.last < b.first || b.last < a.first || a.storage->address > b.storage->address) continue;
      ASSERT_LE(a.storage->address + a.storage->bytes, b.storage->address);
    }
  }
}

TEST(Memory, SlicingAndJoiningRowsCopiesNothing) {
  Workbench bench;
  Script script;
  Call slice{.inputs = {bench.tensor({5, 4})}, .outputs = {Tensor({2, 4}), Tensor({3, 4})}};
  make_slice(0)->forward(slice, script);
  Call concat{.inputs = {Tensor({2, 4}), Tensor({3, 4})}, .outputs = {Tensor({5, 4})}};
  for (size_t i = 0; i < 2; ++i)
    script.emplace_back(op::Activate{concat.inputs[i], slice.outputs[i], Activation::kRelu});
  make_concat(0)->forward(concat, script);
  optimise(script, bench.machine().device());
  ASSERT_EQ(script.size(), 2);
  EXPECT_TRUE(operation_as<op::Activate>(script[1])->out.same_view(concat.outputs[0].slice(0, {2, 5})));
}

TEST(Memory, OneWorkerNeverStoresADenseLayersGradient) {
  const NodeBudget budget = budgets_of(in_source("bench/jobs/wide.pbtxt"), {}).at(0);
  constexpr size_t kModelBytes = sizeof(float) * (785 * 4096 + 4097 * 4096 + 4097 * 10);
  // The weights and AdamW's two means.
  EXPECT_LT(budget.lasting_bytes + budget.temporary_bytes, 3.15 * kModelBytes);
}

}  // namespace
}  // namespace weft::test
