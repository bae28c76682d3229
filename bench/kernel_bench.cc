// Times Weft's own CPU kernels in turn with oneDNN's, which is what they must beat to be kept.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/clock.h"
#include "common/device/cpu/convolution.h"
#include "common/device/cpu/cpu_device.h"
#include "common/device/cpu/kernels.h"
#include "common/host.h"
#include "common/random.h"

namespace weft {
namespace {

double milliseconds_for(const std::vector<Kernel>& kernels, std::byte* scratch) {
  const auto start = Clock::now();
  for (const Kernel& kernel : kernels) kernel.launch(scratch);
  return 1e3 * seconds_since(start);
}

class Bench {
 public:
  Tensor tensor(const Shape& shape, Layout layout = Layout::kRowMajor) {
    const Tensor made(shape, layout);
    made.storage()->address = memory_.emplace_back(device_->allocate(made.bytes())).get();
    RandomStream(0, "bench").uniform(0, 1, {made.data(), static_cast<size_t>(made.count())});
    return made;
  }

  // Prints the median milliseconds of our kernel and of the library's kernels together.
  void compare(const Kernel& ours, const std::vector<Kernel>& library) {
    size_t scratch_bytes = ours.scratch_bytes;
    for (const Kernel& kernel : library) scratch_bytes = std::max(scratch_bytes, kernel.scratch_bytes);
    const Memory scratch = device_->allocate(scratch_bytes);
    std::array<std::vector<double>, 2> times;
    for (double total = 0; total < 300 || times[0].size() < 5;) {
      total += times[0].emplace_back(milliseconds_for({ours}, scratch.get()));
      total += times[1].emplace_back(milliseconds_for(library, scratch.get()));
    }
    for (auto& list : times) std::ranges::sort(list);
    const size_t middle = times[0].size() / 2;
    fmt::print("  {:7.3f} / {:<7.3f}", times[0][middle], times[1][middle]);
  }

  void compare(const auto& op) { compare(cpu::compile(op), {cpu::onednn::compile(op)}); }

 private:
  std::unique_ptr<Device> device_ = make_cpu_device({usable_cores()});
  std::vector<Memory> memory_;
};

// The best that oneDNN reaches in a large product.
double peak_flops(DataType factors) {
  constexpr int64_t kSide = 2048;
  Bench bench;
  const auto matrix = [&] { return bench.tensor({kSide, kSide}); };
  const Kernel product = cpu::onednn::compile(op::Matmul{matrix(), matrix().as(factors), matrix().as(factors)});
  auto* scratch = bench.tensor({static_cast<int64_t>(product.scratch_bytes) / 4 + 1}).data<std::byte>();
  double least = INFINITY;
  for (int round = 0; round < 20; ++round) least = std::min(least, milliseconds_for({product}, scratch));
  return 2e3 * kSide * kSide * kSide / least;
}

void time_dense(const Shape& size) {
  Bench bench;
  const Tensor x = bench.tensor({size[0], size[1]});
  const Tensor y = bench.tensor({size[0], size[2]});
  const auto like_weight = [&] { return bench.tensor({size[2], size[1]}); };
  const op::Update update{like_weight(), {like_weight()}, {like_weight()}, bench.tensor({4}), rule::Momentum{0.5}};
  update.scalars.data<UpdateScalars>()->learning_rate = 0;
  const op::Matmul gradient{.out = update.shares[0], .a = y.transposed(), .b = x};
  fmt::print("{:>28}", to_string(size));
  bench.compare(op::Matmul{.out = y, .a = x, .b = update.value.transposed()});
  bench.compare(op::Matmul{.out = bench.tensor(x.shape()), .a = y, .b = update.value});
  bench.compare(gradient);
  if (const op::Matmul fused{.a = gradient.a, .b = gradient.b, .update = update}; cpu::accepts(fused))
    bench.compare(cpu::compile(fused), {cpu::onednn::compile(gradient), cpu::compile(update)});
  fmt::println("");
}

void time_convolution(const Shape& size) {
  Bench bench;
  const Window window{{size[4], size[4]}, {size[5], size[5]}, {size[4] / 2, size[4] / 2}};
  const cpu::Convolution shape{size[0], size[1], size[2], {size[3], size[3]}, window};
  const Tensor x = bench.tensor({size[0], size[1], size[3], size[3]}, Layout::kChannelsLast);
  const Tensor y = bench.tensor({size[0], size[2], shape.out(0), shape.out(1)}, Layout::kChannelsLast);
  const Tensor weight = bench.tensor({size[2], size[1], size[4], size[4]});
  const Tensor bias = bench.tensor({size[2]});
  fmt::print("{:>28}", to_string(size));
  bench.compare(op::Convolve{y, x, weight, bias, window, Activation::kRelu});
  bench.compare(op::ConvolveInputGradient{x, y, weight, window});
  bench.compare(op::ConvolveWeightGradient{weight, bias, y, x, window});
  fmt::println("");
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--peak") {
    const auto narrow = weft::cpu_multiplies_bfloat16() ? weft::DataType::kBFloat16 : weft::DataType::kFloat32;
    fmt::println(R"({{"fp32": {}, "bf16": {}}})", weft::peak_flops(weft::DataType::kFloat32), weft::peak_flops(narrow));
    return 0;
  }
  using Sizes = std::vector<weft::Shape>;
  fmt::println(
      "Milliseconds, Weft / oneDNN\n\nDense [batch, inputs, units]: forward; input gradient; weight gradient; that "
      "with its update");
  for (const auto& size : Sizes{{64, 784, 1568},
                                {128, 4096, 4096},
                                {128, 3136, 512},
                                {64, 1568, 10},
                                {1, 2048, 2048},
                                {1, 768, 50257},
                                {3, 768, 3072},
                                {4, 2048, 2048},
                                {8, 1000, 1000},
                                {16, 1000, 1000},
                                {77, 333, 555},
                                {512, 832, 256},
                                {1024, 1024, 1024},
                                {2048, 256, 1024},
                                {2048, 64, 1024},
                                {2048, 1024, 256},
                                {32, 20, 10}}) {
    weft::time_dense(size);
  }
  fmt::println("\nConvolution [batch, in, out, side, kernel, stride]: forward; input gradient; weight gradient");
  for (const auto& size : Sizes{{128, 1, 32, 28, 5, 1},
                                {128, 3, 16, 32, 3, 1},
                                {8, 3, 64, 224, 7, 2},
                                {4, 3, 64, 224, 3, 1},
                                {16, 3, 64, 224, 11, 4},
                                {128, 32, 64, 14, 5, 1},
                                {128, 16, 16, 32, 3, 1},
                                {128, 32, 32, 16, 3, 1},
                                {128, 64, 64, 8, 3, 1},
                                {50, 20, 37, 15, 3, 1},
                                {1, 64, 64, 56, 3, 1},
                                {16, 128, 128, 28, 3, 1},
                                {8, 256, 256, 14, 3, 1},
                                {32, 256, 256, 14, 3, 1},
                                {32, 512, 512, 7, 3, 1},
                                {16, 64, 192, 27, 5, 1}}) {
    weft::time_convolution(size);
  }
}
