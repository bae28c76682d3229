// Apache SINGA's cases for connection layers, on a 10 x 20 tensor and 5 parts, and the transport under the Bridge.
#include <gmock/gmock.h>

#include <future>
#include <numeric>

#include "common/error.h"
#include "common/program/overlap.h"
#include "common/program/rehearsal.h"
#include "tests/support/files.h"
#include "tests/support/workbench.h"
#include "worker/connection/connection.h"
#include "worker/layers/catalog.h"

namespace weft::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Values = std::vector<float>;

constexpr int64_t kRows = 10;
constexpr int64_t kColumns = 20;
constexpr int kParts = 5;

Values counting_from(float first) {
  Values values(kRows * kColumns);
  std::ranges::generate(values, [&] { return first++; });
  return values;
}

std::vector<Values> parts_of(const Values& whole, int dim) {
  std::vector<Values> parts(kParts);
  for (int64_t i = 0; i < kRows * kColumns; ++i)
    parts[dim == 0 ? i / kColumns / 2 : i % kColumns / 4].push_back(whole[i]);
  return parts;
}

// One layer's forward and backward pass on a workbench.
class Pass {
 public:
  Pass(Workbench& bench, const Layer& layer, const std::vector<Shape>& inputs, const std::vector<Shape>& outputs)
      : bench_(bench) {
    for (const Shape& shape : inputs) {
      call_.inputs.push_back(bench.tensor(shape));
      call_.input_gradients.emplace_back(shape);
    }
    for (const Shape& shape : outputs) {
      call_.outputs.emplace_back(shape);
      call_.output_gradients.push_back(bench.tensor(shape));
    }
    Script script;
    layer.forward(call_, script);
    layer.backward(call_, script);
    for (Tensor& tensor : call_.outputs) tensor = bench.keep(tensor, script);
    for (Tensor& tensor : call_.input_gradients) tensor = bench.keep(tensor, script);
    program_.emplace(bench.compile(script));
    bench.start();
  }

  // Returns the outputs and the input gradients.
  std::array<std::vector<Values>, 2> run(const std::vector<Values>& inputs, const std::vector<Values>& gradients) {
    for (size_t i = 0; i < inputs.size(); ++i) bench_.write(call_.inputs[i], inputs[i]);
    for (size_t i = 0; i < gradients.size(); ++i) bench_.write(call_.output_gradients[i], gradients[i]);
    program_->run(0);
    std::array<std::vector<Values>, 2> results;
    for (const Tensor& tensor : call_.outputs) results[0].push_back(bench_.read(tensor));
    for (const Tensor& tensor : call_.input_gradients) results[1].push_back(bench_.read(tensor));
    return results;
  }

 private:
  Workbench& bench_;
  Call call_;
  std::optional<Program> program_;
};

class Connections : public testing::Test {
 protected:
  static std::vector<Shape> part_shapes(int dim) { return {kParts, dim == 0 ? Shape{2, 20} : Shape{10, 4}}; }

  const std::vector<Shape> whole{{kRows, kColumns}};
  const std::vector<Values> values{counting_from(1)};
  const std::vector<Values> gradient{counting_from(1000)};
};

TEST_F(Connections, IdentityHandsOnValuesAndGradients) {
  Workbench bench;
  const proto::Layer config;
  const plan::DataShape data;
  const LayerDefinition identity = define_identity({config, "", {{whole[0]}}, data});
  EXPECT_EQ(Pass(bench, *identity.layer, whole, whole).run(values, gradient), (std::array{values, gradient}));
}

TEST_F(Connections, SliceGivesEachConsumerItsPartAndTakesGradientsBack) {
  for (const int dim : {0, 1}) {
    Workbench bench;
    EXPECT_EQ(Pass(bench, *make_slice(dim), whole, part_shapes(dim)).run(values, parts_of(gradient[0], dim)),
              (std::array{parts_of(values[0], dim), gradient}));
  }
}

TEST_F(Connections, ConcatIsSlicesInverse) {
  for (const int dim : {0, 1}) {
    Workbench bench;
    EXPECT_EQ(Pass(bench, *make_concat(dim), part_shapes(dim), whole).run(parts_of(values[0], dim), gradient),
              (std::array{values, parts_of(gradient[0], dim)}));
  }
}

TEST_F(Connections, SplitSumsGradientsInConsumerOrder) {
  // In floats, 1e8 + 1 is 1e8: only this order gives 5.
  std::vector<Values> gradients;
  for (const float term : {1.0F, 1e8F, -1e8F, 2.0F, 3.0F}) gradients.emplace_back(kRows * kColumns, term);
  Workbench bench;
  EXPECT_EQ(Pass(bench, *make_split(), whole, {kParts, whole[0]}).run(values, gradients),
            (std::array{std::vector(kParts, values[0]), std::vector(1, Values(kRows * kColumns, 5))}));
}

// Two nodes, joined by ZeroMQ sockets or by pointers.
class Transport : public Connections, public testing::WithParamInterface<bool> {
 protected:
  std::string address_of(int node) const {
    return fmt::format("{}node{}", GetParam() ? "ipc://" + folder + "/" : "", node);
  }

  Scratch scratch;
  const std::string folder = scratch / ".";
  std::unique_ptr<Network> network = GetParam() ? make_socket_network(folder) : make_thread_network();
  Workbench first{*network, 0, [this](int node) { return address_of(node); }};
  Workbench second{*network, 1, [this](int node) { return address_of(node); }};
  Channels::Outlet& outlet = first.channels().outlet({Traffic::kWeight, 3, 1});
  Channels::Inlet& inlet = second.channels().inlet({Traffic::kWeight, 3, 0});
  const Payload payload{std::as_bytes(std::span(values[0])), nullptr};
};
INSTANTIATE_TEST_SUITE_P(Over, Transport, testing::Bool(),
                         [](auto test) { return test.param ? "ZeroMQ" : "Pointers"; });

TEST_P(Transport, BridgeDeliversTheTensorAndThenItsGradient) {
  Pass source(first, *make_bridge_source(0, 1), whole, {});
  Pass destination(second, *make_bridge_destination(0, 0), {}, whole);
  auto at_destination = std::async(std::launch::async, [&] { return destination.run({}, gradient); });
  EXPECT_EQ(source.run(values, {})[1], gradient);
  EXPECT_EQ(at_destination.get()[0], values);
  EXPECT_EQ(first.channels().bytes_sent(), (TrafficBytes{800, 0}));
  EXPECT_EQ(second.channels().bytes_sent(), (TrafficBytes{0, 800}));
}

TEST_P(Transport, ASenderCannotRunAheadOfItsReceiver) {
  first.channels().send(outlet, 0, payload);
  const std::byte* arrived = second.channels().receive(inlet, 0, payload.bytes.size());
  EXPECT_EQ(arrived == payload.bytes.data(), !GetParam());
  EXPECT_THROW(first.channels().send(outlet, 1, payload), std::logic_error);
  second.channels().release(inlet);
  first.channels().reclaim(outlet);
  EXPECT_NO_THROW(first.channels().send(outlet, 1, payload));
}

TEST_P(Transport, FramesOfEverySizeArriveWholeAndAligned) {
  for (const size_t count : {1, 2, 3, 7, 8, 9, 100, 2047, 2049, 3'000'001}) {
    const auto sent = std::make_shared<Values>(count);
    std::ranges::iota(*sent, 1);
    first.channels().send(outlet, 0, {std::as_bytes(std::span(*sent)), sent});
    const auto* arrived = reinterpret_cast<const float*>(second.channels().receive(inlet, 0, count * sizeof(float)));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(arrived) % alignof(float), 0);
    EXPECT_TRUE(std::equal(sent->begin(), sent->end(), arrived)) << count;
    second.channels().release(inlet);
    first.channels().reclaim(outlet);
  }
}

TEST_P(Transport, AWaitOnASilentPeerEndsAndNamesIt) {
  const std::jthread heartbeat = start_heartbeat([&] { second.channels().beat(); });
  EXPECT_THAT([&] { second.channels().receive(inlet, 0, 800); },
              ThrowsMessage<RunError>("node0 was silent for 1 s while node1 waited for the weights of chunk 3"));
}

TEST_P(Transport, ASlowPeerWithAHeartbeatIsWaitedFor) {
  int beats = 0;
  const std::jthread heartbeat = start_heartbeat([&] {
    first.channels().beat();
    second.channels().beat();
    if (++beats == 8) first.channels().send(outlet, 0, payload);
  });
  EXPECT_NO_THROW(second.channels().receive(inlet, 0, 800));
}

TEST_P(Transport, ADamagedTensorEndsTheWaitAsALostLinkDoes) {
  second.channels().lose(second.port().address());
  EXPECT_THAT([&] { second.channels().receive(inlet, 0, 800); },
              ThrowsMessage<LinkError>("a tensor reached node1 damaged"));
}

TEST_P(Transport, ATensorOfTheWrongStepOrSizeOrEdgeIsRefused) {
  first.channels().send(outlet, 4, payload);
  EXPECT_THAT([&] { second.channels().receive(inlet, 5, 800); }, ThrowsMessage<RunError>(HasSubstr("of step 4")));
  EXPECT_THAT([&] { second.channels().receive(inlet, 4, 804); }, ThrowsMessage<RunError>(HasSubstr("800 bytes")));
  second.channels().release(inlet);
  first.channels().send(first.channels().outlet({Traffic::kWeight, 99, 1}), 4, payload);
  EXPECT_THAT([&] { second.channels().receive(inlet, 4, 800); }, ThrowsMessage<RunError>(HasSubstr("not in the plan")));
}

TEST(Overlap, ASendPassesOnlyTheOperationsThatItDoesNotNeed) {
  const Tensor in({4}), made({4}), sent({4}), other({4});
  const auto order_of = [&](const Tensor& between) {
    Script script{op::Sum{made, {in}}, op::Multiply{between, in, in}, op::Copy{sent, made},
                  Transfer{Transfer::Kind::kSend, {Traffic::kActivation, 0, 1}, sent}};
    overlap_transfers(script);
    std::string order;
    for (const Instruction& instruction : script) {
      if (const auto* operation = std::get_if<Operation>(&instruction))
        order += fmt::format("{} ", name_of(*operation));
      if (std::holds_alternative<Transfer>(instruction)) order += "send ";
    }
    return order;
  };
  EXPECT_EQ(order_of(other), "sum copy send multiply ");
  EXPECT_EQ(order_of(made), "sum multiply copy send ");
}

TEST(Rehearsal, RefusesCyclesMissingCreditAndWrongSizes) {
  using enum Transfer::Kind;
  const auto with = [](int peer, Transfer::Kind kind, size_t bytes = 4) {
    return Cue{kind, {Traffic::kActivation, 0, peer}, bytes};
  };
  const auto refuses = [](const std::vector<std::vector<Cue>>& scripts, const char* why) {
    EXPECT_THAT([&] { rehearse(scripts, {"a", "b"}); }, ThrowsMessage<std::logic_error>(HasSubstr(why)));
  };
  EXPECT_NO_THROW(rehearse({{with(1, kSend), with(1, kReceive)}, {with(0, kReceive), with(0, kSend)}}, {"a", "b"}));
  refuses({{with(1, kReceive), with(1, kSend)}, {with(0, kReceive), with(0, kSend)}}, "a would wait for ever");
  refuses({{with(1, kSend), with(1, kReclaim)}, {with(0, kBorrow)}}, "a would wait for ever");
  refuses({{with(1, kSend), with(1, kSend)}, {with(0, kReceive), with(0, kReceive)}}, "no credit");
  refuses({{with(1, kSend)}, {with(0, kReceive, 5)}}, "b expects another size");
}

}  // namespace
}  // namespace weft::test
