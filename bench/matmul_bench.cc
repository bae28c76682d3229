// Times Weft's matrix product in turn with oneDNN's, on the three products of a dense layer: the reason to keep it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <oneapi/dnnl/dnnl.hpp>

#include "common/device/cpu/cpu_device.h"
#include "common/host.h"
#include "common/random.h"

namespace weft {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void compare(Device& device, const op::Matmul& op) {
  const Kernel kernel = device.compile(op);
  const Memory scratch = device.allocate(kernel.scratch_bytes);

  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  const auto wrap = [&](const Tensor& tensor) {
    return dnnl::memory({tensor.shape(), dnnl::memory::data_type::f32, tensor.strides()}, engine, tensor.data());
  };
  const dnnl::memory a = wrap(op.a);
  const dnnl::memory b = wrap(op.b);
  const dnnl::memory out = wrap(op.out);
  const dnnl::matmul library(dnnl::matmul::primitive_desc(engine, a.get_desc(), b.get_desc(), out.get_desc()));

  std::vector<double> ours;
  std::vector<double> theirs;
  for (double total = 0; total < 0.4 || ours.size() < 5; total += ours.back() + theirs.back()) {
    ours.push_back(seconds_of([&] { kernel.launch(scratch.get()); }));
    theirs.push_back(
        seconds_of([&] { library.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, out}}); }));
  }
  const double gigaflop = 2e-9 * static_cast<double>(op.out.count() * op.a.size(1));
  fmt::print(" {:5.0f} / {:<5.0f}  ", gigaflop / median(ours), gigaflop / median(theirs));
}

void run() {
  const auto device = make_cpu_device(usable_cores());
  fmt::println("GFLOP/s, Weft / oneDNN\n{:>24}  {:^13}   {:^13}   {:^13}", "batch, inputs, units", "forward",
               "input grad", "weight grad");
  const std::vector<Shape> layers{{64, 784, 1568}, {128, 4096, 4096}, {128, 3136, 512}, {64, 1568, 10},
                                  {1, 2048, 2048}, {8, 1000, 1000},   {77, 333, 555},   {2048, 256, 1024},
                                  {512, 832, 256}, {2048, 2048, 2048}};
  for (const Shape& layer : layers) {
    std::vector<Memory> memory;
    const auto matrix = [&](int64_t rows, int64_t columns) {
      const Tensor tensor({rows, columns});
      tensor.storage()->address = memory.emplace_back(device->allocate(tensor.bytes())).get();
      RandomStream(0, "bench").uniform(0, 1, {tensor.data(), static_cast<size_t>(tensor.count())});
      return tensor;
    };
    const Tensor x = matrix(layer[0], layer[1]);
    const Tensor weight = matrix(layer[2], layer[1]);
    const Tensor y = matrix(layer[0], layer[2]);
    fmt::print("{:>24} ", to_string(layer));
    compare(*device, {.out = y, .a = x, .b = weight.transposed()});
    compare(*device, {.out = x, .a = y, .b = weight});
    compare(*device, {.out = weight, .a = y.transposed(), .b = x});
    fmt::println("");
  }
}

}  // namespace
}  // namespace weft

int main() { weft::run(); }
