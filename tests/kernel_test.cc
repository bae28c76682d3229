// A device's kernels against plain loops in double precision, at every vector width.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <hwy/base.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "common/device/cpu/convolution.h"
#include "common/random.h"
#include "tests/support/workbench.h"

namespace weft::test {
namespace {

using Doubles = std::vector<double>;
constexpr double kRounding = 2e-5;

double activated(Activation kind, double x) {
  if (kind == Activation::kRelu) return std::max(x, 0.0);
  if (kind == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  return kind == Activation::kTanh ? std::tanh(x) : x;
}

// Draws sizes and values from one seed.
class Kernels : public testing::Test {
 protected:
  int64_t between(int64_t lowest, int64_t highest) { return std::uniform_int_distribution(lowest, highest)(random_); }
  bool coin() { return between(0, 1) == 1; }

  std::vector<float> fill(Workbench& bench, const Tensor& tensor) {
    std::vector<float> values = random_values(random_, tensor.count());
    bench.write(tensor, values);
    return values;
  }

  // The same for a product's factor, and returns the values as the product should see them.
  std::vector<float> fill_factor(Workbench& bench, const Tensor& tensor) {
    std::vector<float> values = fill(bench, tensor);
    for (float& value : values) value = bfloat16 ? hwy::F32FromBF16(hwy::BF16FromF32(value)) : value;
    return values;
  }

  void check_matmul(int64_t m, int64_t n, int64_t k);
  void check_convolution(const Shape& in_shape, int64_t channels, const Window& window);

  bool bfloat16 = false;

 private:
  std::mt19937 random_{7};  // NOLINT(bugprone-random-generator-seed): failures must repeat
};

void Kernels::check_matmul(int64_t m, int64_t n, int64_t k) {
  const bool updates = k <= 1024 && coin() && !tests_a_card();
  const auto kind = static_cast<Activation>(between(0, 3));
  const auto threads = static_cast<int>(between(1, 5));
  Workbench bench(make_test_device({threads, bfloat16}));
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return coin() ? bench.tensor({rows, columns}) : bench.tensor({columns, rows}).transposed();
  };
  const Tensor out = bench.tensor({m, n});
  const Tensor other = bench.tensor(updates ? Shape{m, n} : Shape{n});
  const Tensor scalars = bench.tensor({4});
  op::Matmul op{out, matrix(m, k), matrix(k, n), other, kind};
  if (updates) op = {.a = op.a, .b = op.b, .update = op::Update{out, {other}, {}, scalars, rule::Momentum{0.5}}};
  SCOPED_TRACE(fmt::format("{}x{}x{} on {} threads, updating: {}", m, n, k, threads, updates));

  const Program program = bench.compile({op});
  bench.start();
  const auto a = fill_factor(bench, op.a);
  const auto b = fill_factor(bench, op.b);
  const auto before = fill(bench, out);
  const auto others = fill(bench, other);
  bench.write(scalars, {0.25, 1, 1, 0});
  program.run(0);

  Doubles expected(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    double sum = 0;
    for (int64_t d = 0; d < k; ++d) sum += double{a[i / n * k + d]} * b[d * n + i % n];
    expected[i] = updates ? before[i] - 0.25 * (0.5 * others[i] + sum) : activated(kind, sum + others[i % n]);
  }
  EXPECT_LT(relative_error(bench.read(out), expected), kRounding);
}

TEST_F(Kernels, MatmulMatchesPlainLoops) {
  for_each_vector_width([&] {
    for (int round = 0; round < 150; ++round) check_matmul(between(1, 70), between(1, 140), between(1, 70));
    // Long enough on one side or two for several blocks and bands.
    for (int round = 0; round < 6; ++round) {
      check_matmul(between(1, 20), between(1, 80), between(1025, 2500));
      check_matmul(between(1, 20), between(500, 1500), between(200, 700));
      check_matmul(between(200, 900), between(1, 70), between(1, 300));
    }
    // Few rows, past weights that do not stay in the cache. A card has no kernel of its own for them.
    for (int round = 0; round < 40 && !tests_a_card(); ++round)
      check_matmul(between(1, 9), between(130, 200), between(1025, 1100));
    // A long batch, as the rows and as the depth.
    for (int round = 0; round < 10 && !tests_a_card(); ++round) {
      check_matmul(between(1024, 1100), between(1, 150), between(1, 30));
      check_matmul(between(9, 110), between(1, 70), between(1024, 1100));
    }
  });
}

// Calls visit(output position, input position, weight position) for every product of a convolution.
void for_each_product(const Shape& in, const Shape& out, const Window& window, const auto& visit) {
  const auto [height, width] = window.kernel;
  for (int64_t o = 0; o < element_count(out); ++o) {
    const int64_t image = o / (out[1] * out[2] * out[3]);
    const int64_t channel = o / (out[2] * out[3]) % out[1];
    for (int64_t tap = 0; tap < in[1] * height * width; ++tap) {
      const int64_t y = o / out[3] % out[2] * window.stride[0] - window.pad[0] + tap / width % height;
      const int64_t x = o % out[3] * window.stride[1] - window.pad[1] + tap % width;
      if (y < 0 || y >= in[2] || x < 0 || x >= in[3]) continue;
      visit(o, ((image * in[1] + tap / (height * width)) * in[2] + y) * in[3] + x,
            channel * in[1] * height * width + tap);
    }
  }
}

void Kernels::check_convolution(const Shape& in_shape, int64_t channels, const Window& window) {
  Shape out_shape{in_shape[0], channels};
  for (size_t i = 0; i < 2; ++i) {
    out_shape.push_back((in_shape[2 + i] + 2 * window.pad[i] - window.kernel[i]) / window.stride[i] + 1);
  }
  SCOPED_TRACE(fmt::format("{} to {}, kernel {}x{}", to_string(in_shape), to_string(out_shape), window.kernel[0],
                           window.kernel[1]));
  Workbench bench(make_test_device({static_cast<int>(between(1, 3)), bfloat16}));
  const auto with_gradient = [&](const Shape& shape, Layout layout) {
    return std::pair(bench.tensor(shape, layout), bench.tensor(shape, layout));
  };
  const auto [in, in_gradient] = with_gradient(in_shape, Layout::kChannelsLast);
  const auto [out, gradient] = with_gradient(out_shape, Layout::kChannelsLast);
  const auto [weight, weight_gradient] =
      with_gradient({channels, in_shape[1], window.kernel[0], window.kernel[1]}, Layout::kRowMajor);
  const auto [bias, bias_gradient] = with_gradient({channels}, Layout::kRowMajor);
  const auto kind = static_cast<Activation>(between(0, 3));
  const Program program =
      bench.compile({op::Convolve{out, in, weight, bias, window, kind},
                     op::ConvolveInputGradient{in_gradient, gradient, weight, window},
                     op::ConvolveWeightGradient{weight_gradient, bias_gradient, gradient, in, window}});
  bench.start();
  const auto x = fill_factor(bench, in);
  const auto w = fill_factor(bench, weight);
  const auto b = fill(bench, bias);
  const auto dy = fill_factor(bench, gradient);
  // Twice, so that anything left over from the first run shows.
  program.run(0);
  program.run(1);

  Doubles y(dy.size());
  Doubles dx(x.size());
  Doubles dw(w.size());
  Doubles db(b.size());
  for_each_product(in_shape, out_shape, window, [&](int64_t o, int64_t i, int64_t k) {
    y[o] += double{x[i]} * w[k];
    dx[i] += double{dy[o]} * w[k];
    dw[k] += double{dy[o]} * x[i];
  });
  for (size_t o = 0; o < y.size(); ++o) {
    const size_t channel = o / (out_shape[2] * out_shape[3]) % channels;
    y[o] = activated(kind, y[o] + b[channel]);
    db[channel] += dy[o];
  }
  EXPECT_LT(relative_error(bench.read(out), y), kRounding);
  EXPECT_LT(relative_error(bench.read(in_gradient), dx), kRounding);
  EXPECT_LT(relative_error(bench.read(weight_gradient), dw), kRounding);
  EXPECT_LT(relative_error(bench.read(bias_gradient), db), kRounding);
}

TEST_F(Kernels, ConvolutionMatchesPlainLoops) {
  for_each_vector_width([&] {
    for (int round = 0; round < 25; ++round) {
      const Window window{
          {between(1, 5), between(1, 5)}, {between(1, 3), between(1, 3)}, {between(0, 3), between(0, 3)}};
      check_convolution({between(1, 5), between(1, 20), between(5, 9), between(5, 9)}, between(1, 35), window);
    }
  });
}

TEST_F(Kernels, ConvolutionMatchesPlainLoopsOnTheFastPaths) {
  for_each_vector_width([&] {
    for (int round = 0; round < 8; ++round) {
      const int64_t side = round % 2 == 0 ? 3 : 5;
      const Window square{{side, side}, {1, 1}, {between(0, side), between(0, side)}};
      const Shape images{between(6, 9), between(16, 35), between(18, 21), between(18, 21)};
      const int64_t channels = between(16, round < 2 ? 70 : 35);
      ASSERT_TRUE(cpu::winograd::suits({images[0], images[1], channels, {images[2], images[3]}, square}));
      check_convolution(images, channels, square);

      const Window any{{between(1, 7), between(1, 7)}, {between(1, 3), between(1, 3)}, {between(0, 3), between(0, 3)}};
      check_convolution({between(1, 4), between(1, 4), between(7, 30), between(7, 130)}, between(1, 70), any);
    }
  });
}

TEST_F(Kernels, Bfloat16RoundsTheFactorsAndNothingElse) {
  bfloat16 = true;
  const auto check = [&] {
    for (int round = 0; round < 40; ++round) check_matmul(between(1, 70), between(1, 140), between(1, 70));
    check_matmul(between(200, 400), between(200, 400), between(1025, 1500));
    for (int round = 0; round < 6; ++round) {
      const Window window{
          {between(1, 5), between(1, 5)}, {between(1, 2), between(1, 2)}, {between(0, 2), between(0, 2)}};
      check_convolution({between(1, 5), between(1, 20), between(5, 9), between(5, 9)}, between(1, 35), window);
    }
    check_convolution({8, 16, 20, 20}, 32, {{3, 3}, {1, 1}, {1, 1}});
    check_convolution({3, 16, 7, 7}, 24, {{1, 1}, {1, 1}, {0, 0}});
  };
  // The processor's own instructions for it belong to no width.
  check();
  for_each_vector_width(check);
}

TEST_F(Kernels, Bfloat16RecurrencesFollowFp32Ones) {
  const auto check = [&] {
    const Cell cell = coin() ? Cell::kLstm : Cell::kGru;
    const Shape size{between(1, 9), 5, between(1, 90)};
    const auto seed = static_cast<unsigned>(between(0, 1000));
    const auto results = [&](bool rounds) {
      Workbench bench(make_test_device({2, rounds}));
      const auto steps = [&](int64_t runs) { return bench.tensor({size[0], size[1], runs * size[2]}); };
      const op::Recurrence of{bench.tensor({gate_count(cell) * size[2], size[2]}), {}, {}, cell, false};
      const op::Recur forward{steps(1), steps(1), steps(saved_count(cell)), {}, steps(gate_count(cell)), {}, {}, of};
      const op::RecurGradient backward{steps(gate_count(cell)), {}, {}, steps(1), forward.previous, forward.saved, of};
      const Program program = bench.compile({forward, backward});
      bench.start();
      std::mt19937 random(seed);
      for (const Tensor& tensor : {of.weight, forward.projected, backward.gradient}) {
        std::vector<float> values = random_values(random, tensor.count());
        for (float& value : values) value /= tensor.same_view(of.weight) ? std::sqrt(static_cast<float>(size[2])) : 1;
        bench.write(tensor, values);
      }
      program.run(0);
      return std::array{bench.read(forward.out), bench.read(backward.projected_gradient)};
    };
    const auto exact = results(false);
    const auto rounded = results(true);
    for (size_t i = 0; i < 2; ++i) {
      // Half of bfloat16's last place.
      EXPECT_LT(relative_error(rounded[i], {exact[i].begin(), exact[i].end()}), 1.0 / 256) << to_string(size);
      EXPECT_NE(rounded[i], exact[i]);
    }
  };
  for (int round = 0; round < 8; ++round) {
    check();
    for_each_vector_width(check);
  }
}

TEST_F(Kernels, ActivationsAreRightAtExtremesAndKeepNaN) {
  const std::vector<float> inputs{1, 1, 2, 0, -1e-4, -20, 20, -100, 100, -1e30, 1e30, NAN};
  for_each_vector_width([&] {
    for (const Activation kind : {Activation::kRelu, Activation::kSigmoid, Activation::kTanh}) {
      Workbench bench;
      const Tensor values = bench.tensor({std::ssize(inputs)});
      const Program program = bench.compile({op::Activate{values, values, kind}});
      bench.start();
      bench.write(values, inputs);
      program.run(0);
      const std::vector<float> outputs = bench.read(values);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto expected = static_cast<float>(activated(kind, inputs[i]));
        const float room = std::isnan(expected) ? 0 : 1e-6F * std::abs(expected) + 1e-37F;
        EXPECT_THAT(outputs[i], testing::NanSensitiveFloatNear(expected, room))
            << static_cast<int>(kind) << " of " << inputs[i];
      }
    }
  });
}

TEST_F(Kernels, SoftmaxLossSurvivesHugeLogitsAndIgnoresUnlabelledRows) {
  for_each_vector_width([&] {
    Workbench bench;
    const op::ClassLoss op{.total = bench.tensor({1}),
                           .gradient = bench.tensor({3, 2}),
                           .scores = bench.tensor({3, 2}),
                           .labels = bench.tensor({3}, Layout::kRowMajor, DataType::kInt32),
                           .scale = bench.tensor({1}),
                           .weight = 2};
    const Program program = bench.compile({op});
    bench.start();
    bench.write(op.scores, {1000, -1000, 5, 5, 3, 4});
    bench.write(op.labels, {1, 0, -1});
    bench.write(op.scale, {0.5});
    program.run(0);
    EXPECT_THAT(bench.read(op.total), testing::ElementsAre(testing::FloatEq(2000 + std::numbers::ln2)));
    EXPECT_THAT(bench.read(op.gradient),
                testing::Pointwise(testing::FloatNear(1e-6), {1.0, -1.0, -0.5, 0.5, 0.0, 0.0}));
  });
}

// The known answers that Philox's authors publish with Random123.
TEST(Random, PhiloxGivesItsKnownAnswers) {
  EXPECT_THAT(philox({}, {}), testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Random, NormalValuesHaveTheRightMomentsFromAnyStart) {
  std::vector<float> all(100'000);
  std::vector<float> tail(10);
  RandomStream(3, "x").normal(0, all);
  RandomStream(3, "x").normal(777, tail);
  EXPECT_TRUE(std::equal(tail.begin(), tail.end(), all.begin() + 777));
  EXPECT_NEAR(std::reduce(all.begin(), all.end()) / 1e5, 0, 0.01);
  EXPECT_NEAR(std::inner_product(all.begin(), all.end(), all.begin(), 0.0) / 1e5, 1, 0.02);
}

}  // namespace
}  // namespace weft::test
