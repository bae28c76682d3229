// A text that grows gives what its whole window does.
#include "worker/runtime/continuation.h"

#include <gmock/gmock.h>

#include "cli/planned_job.h"
#include "cli/saved_run.h"
#include "tests/support/training.h"
#include "tests/support/workbench.h"

namespace weft::test {
namespace {

constexpr int64_t kWindow = 150;
constexpr int kVocabulary = 7;

class Sample final : public FieldReader {
 public:
  explicit Sample(std::span<const int32_t> tokens) : tokens_(tokens) {}
  void read(int64_t, const Manner&, std::span<float> out) const override { std::ranges::copy(tokens_, out.begin()); }
  void read_ids(int64_t, std::span<int32_t> out) const override { std::ranges::copy(tokens_, out.begin()); }

 private:
  std::span<const int32_t> tokens_;
};

class Continuations : public testing::Test {
 protected:
  Continuations() {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    for (int i = 0; i < 4 * kWindow + 1; ++i) text.push_back(static_cast<int32_t>(random() % kVocabulary));
    scratch.write("ids.npy", npy_bytes({std::ssize(text)}, std::vector<float>(text.begin(), text.end())));
  }

  // Compares with one pass over the last `seen` tokens, as the text grows in steps of every size and past its window.
  void check(const std::string& layers, const std::string& data = "", int64_t seen = kWindow) {
    SCOPED_TRACE(layers);
    const std::string folder = scratch / fmt::format("run{}", ++runs);
    const std::string job =
        scratch.write("job.pbtxt", fmt::format(R"(batch_size: 1 steps: 2 updater {{ learning_rate: 0.1 adam {{}} }}
        data {{ train {{ text {{ path: "ids.npy" length: {} }} }} {} }}
        net {{ layer {{ name: "embed" embedding {{ units: 24 }} }} {} layer {{ dense {{ units: {} }} }} layer {{ softmax_loss {{}} }} }})",
                                               kWindow, data, layers, kVocabulary));
    Weft training({"train", job, "--out", folder});
    ASSERT_EQ(training.wait(), 0) << training.errors();
    const SavedRun run({folder});
    Continuation growing({run.file.job(), run.graph, run.data, run.weights}, final_layer(run.graph), 2 * kWindow,
                         make_test_device({2}));

    plan::DataShape shape = run.data;
    for (plan::DataShape::Field& field : *shape.mutable_fields()) field.set_shape(0, seen);
    const Graph graph = build_graph(run.file.job(), shape);
    Inference whole({run.file.job(), graph, shape, run.weights}, 1, final_layer(graph), make_test_device({2}));
    int64_t end = 0;
    for (const int64_t count : {1, 1, 87, 1, 2, 41, 16, 1, 1, 30}) {
      const std::span actual = growing.add(std::span(text).subspan(end, count));
      end += count;
      const int64_t begin = std::max<int64_t>(end - seen, 0);
      const auto reader = std::make_shared<Sample>(std::span(text).subspan(begin, seen));
      Dataset sample{.fields = {{shape.fields(0), reader}, {shape.fields(1), reader}}, .members = Samples::below(1)};
      if (run.file.job().data().has_padding()) sample.padding = run.file.job().data().padding();
      whole.forget();
      whole.predict(sample, [&](int64_t, std::span<const float> all) {
        const std::span expected = all.subspan((end - begin - 1) * kVocabulary, kVocabulary);
        EXPECT_LT(relative_error({actual.begin(), actual.end()}, {expected.begin(), expected.end()}), 1e-5) << end;
      });
    }
  }

  Scratch scratch;
  std::vector<int32_t> text;
  int runs = 0;
};

TEST_F(Continuations, OfTransformersRememberKeysValuesAndPadding) {
  const std::string block =
      R"(layer { name: "norm" layer_norm {} } layer { name: "look" attention { heads: 2 causal: true } }
      layer { add {} input: ["in", "look"] } layer { dense { units: 24 } } layer { gelu {} } layer { dropout {} })";
  check("layer { position_embedding {} } layer { sequential { repeat: 2 " + block + " } }");
  check(R"(layer { name: "look" attention { heads: 4 key_value_heads: 2 rotary: true causal: true use_bias: false } }
           layer { name: "late" embedding { units: 24 } input: "data" } layer { multiply {} input: ["look", "late"] })");
  check("layer { sequential { repeat: 2 " + block + " } }", "padding: 3");
}

TEST_F(Continuations, OfCarriedStateHaveNoWindowUnlessAnotherLayerDoes) {
  check("layer { lstm { units: 8 layers: 2 carry_state: true } }", "", 2 * kWindow);
  check("layer { gru { units: 8 carry_state: true } } layer { attention { heads: 2 causal: true } }");
}

TEST_F(Continuations, OfOtherNetsTakeTheLastTokenOrTheWholeWindow) {
  check("layer { tanh {} }");
  check("layer { lstm { units: 8 } }");
}

}  // namespace
}  // namespace weft::test
