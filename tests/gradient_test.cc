// One checker for every layer: backward must agree with central differences of forward.
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/workbench.h"
#include "worker/connection/connection.h"
#include "worker/layers/catalog.h"

namespace weft::test {
namespace {

struct Case {
  std::string config;
  std::vector<Shape> inputs;
  bool padded = false;
};

constexpr int64_t kVocabulary = 4;

const std::vector<Case>& cases() {
  static const std::vector<Case> kCases{
      {"dense { units: 7 }", {{3, 19}}},
      {"dense { units: 18 use_bias: false }", {{2, 3, 5}}},
      {"conv { channels: 5 kernel: 3 pad: 1 }", {{2, 3, 5, 4}}},
      {"conv { channels: 17 kernel: [2, 3] stride: [2, 1] pad: [0, 2] use_bias: false }", {{1, 1, 5, 4}}},
      {"max_pool { kernel: 2 }", {{2, 17, 5, 4}}},
      {"max_pool { kernel: 3 stride: [2, 1] pad: 1 }", {{2, 3, 5, 4}}},
      {"max_pool { global: true }", {{2, 3, 3, 4}}},
      {"avg_pool { kernel: [3, 2] stride: 1 pad: 1 }", {{2, 17, 4, 3}}},
      {"avg_pool { global: true }", {{2, 3, 3, 4}}},
      {"relu {}", {{3, 19}}},
      {"sigmoid {}", {{3, 19}}},
      {"tanh {}", {{3, 19}}},
      {"reshape { shape: [2, -1] }", {{3, 10}}},
      {"flatten {}", {{3, 2, 5}}},
      {"identity {}", {{3, 7}}},
      {"add {}", {{3, 7}, {3, 7}, {3, 7}}},
      {"softmax_loss {}", {{5, 19}}},
      {"softmax_loss { loss_weight: 0.5 }", {{2, 3, 4}}},
      {"softmax_loss { class_weights: [1, 0.5, 3] label_smoothing: 0.2 }", {{7, 3}}},
      {"nll_loss { label_smoothing: 0.1 }", {{5, 19}}},
      {"binary_loss {}", {{5, 7}}},
      {"mse_loss { loss_weight: 3 }", {{5, 7}}},
      {"conv { channels: 6 kernel: [2, 3] dilation: [3, 2] pad: 2 groups: 2 }", {{2, 4, 5, 4}}},
      {"tanh { output_scale: 1.7159 input_scale: 0.6667 }", {{3, 19}}},
      {"gelu {}", {{13, 19}}},
      {"gelu { tanh: true }", {{13, 19}}},
      {"silu {}", {{13, 19}}},
      {"leaky_relu { slope: 0.2 }", {{3, 19}}},
      {"softmax {}", {{2, 3, 19}}},
      {"log_softmax {}", {{3, 19}}},
      {"multiply {}", {{3, 7}, {3, 7}, {3, 7}}},
      {"concat { dimension: 1 }", {{2, 3, 5}, {2, 1, 5}}},
      {"slice { begin: 1 end: -2 }", {{2, 3, 7}}},
      {"dropout { rate: 0.3 }", {{7, 19}}},
      {"batch_norm {}", {{2, 17, 3, 2}}},
      {"batch_norm { group_size: 3 }", {{5, 3, 7}}},
      {"batch_norm {} frozen: true", {{3, 19}}},
      {"layer_norm {}", {{2, 3, 19}}},
      {"rms_norm {}", {{3, 19}}},
      {"lrn { size: 4 alpha: 2 }", {{2, 17, 2, 3}}},
      {"embedding { units: 19 }", {{3, 5}}},
      {"position_embedding { length: 4 }", {{2, 3, 7}}},
      {"attention { heads: 3 }", {{2, 5, 9}}, true},
      {"attention { heads: 2 causal: true rotary: true key_value_heads: 1 use_bias: false }", {{2, 7, 12}}},
      {"lstm { units: 5 peepholes: true }", {{3, 4, 3}}},
      {"lstm { units: 5 layers: 2 bidirectional: true }", {{2, 7, 5}}, true},
      {"gru { units: 3 layers: 2 bidirectional: true }", {{2, 5, 3}}, true},
      {"gru { units: 5 use_bias: false }", {{3, 4, 3}}},
      {"last_step {}", {{3, 5, 7}}, true},
      {"mean_step {}", {{3, 5, 7}}, true},
  };
  return kCases;
}

proto::Layer parse(const std::string& text) {
  proto::Layer config;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &config));
  return config;
}

// Compares gradients of the sum of the outputs, each weighted by a random number.
class GradientChecker {
 public:
  GradientChecker(const LayerDefinition& definition, const std::vector<Shape>& inputs,
                  const std::vector<TensorSpec>& outputs, std::unique_ptr<Device> device)
      : bench_(std::move(device)), loss_(definition.loss) {
    call_ = {.training = true,
             .has_backward = true,
             .whole = inputs[0],
             .box = whole_box(inputs[0]),
             .step = bench_.tensor({2})};
    call_.siblings = {{0, call_.box[0]}};
    if (definition.reads_ids) {
      call_.inputs = {add_constant(inputs[0], DataType::kInt32, [](int64_t i) { return i * i % kVocabulary; })};
      call_.input_gradients.emplace_back();
    }
    for (size_t i = call_.inputs.size(); i < inputs.size(); ++i)
      add_variable(call_.inputs, call_.input_gradients, inputs[i], definition.input_layout);
    for (const ParameterSpec& parameter : definition.parameters) {
      // Without samples to take them from, statistics are stored ones, and the whole layer is frozen.
      if (parameter.role == ParameterSpec::Role::kAverage ||
          (definition.parameters.back().role == ParameterSpec::Role::kAverage && definition.samples_together == 0)) {
        call_.weights.push_back(add_constant(parameter.shape, DataType::kFloat32, [](int64_t i) { return i % 3 + 1; }));
        call_.weight_gradients.emplace_back();
      } else {
        add_variable(call_.weights, call_.weight_gradients, parameter.seen_as(), Layout::kRowMajor);
      }
    }
    if (definition.reads_mask) {
      call_.inputs.push_back(
          add_constant({inputs[0][0], inputs[0][1]}, DataType::kFloat32, [](int64_t i) { return i % 3; }));
    }
    for (const TensorSpec& spec : outputs) {
      call_.outputs.emplace_back(spec.shape, spec.layout);
      call_.output_gradients.push_back(bench_.tensor(spec.shape, spec.layout));
    }
    if (loss_) {
      const bool has_classes = loss_->kind == LossSpec::Kind::kClasses;
      call_.inputs.push_back(
          add_constant({inputs[0][0] * loss_->targets}, has_classes ? DataType::kInt32 : DataType::kFloat32,
                       [&](int64_t i) { return has_classes ? i % (loss_->classes + 1) - 1 : i % 2; }));
      call_.loss_total = bench_.tensor({1});
      call_.loss_scale = bench_.tensor({1});
    }
    Script script;
    definition.layer->forward(call_, script);
    for (const Tensor& output : call_.outputs) outputs_.push_back(bench_.keep(output, script));
    definition.layer->backward(call_, script);
    for (const auto& list : {call_.input_gradients, call_.weight_gradients}) {
      for (const Tensor& gradient : list) {
        if (gradient) gradients_.push_back(bench_.keep(gradient, script));
      }
    }
    program_.emplace(bench_.compile(script));
    bench_.start();
  }

  double worst_error() {
    set_values();
    double worst = 0;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const std::vector<double> numeric = differences(variables_[i]);
      objective();
      worst = std::max(worst, relative_error(bench_.read(gradients_[i]), numeric));
    }
    return worst;
  }

 private:
  static constexpr float kStep = 1.0F / 256;

  void add_variable(std::vector<Tensor>& values, std::vector<Tensor>& gradients, const Shape& shape, Layout layout) {
    variables_.push_back(values.emplace_back(bench_.tensor(shape, layout)));
    gradients.emplace_back(shape, layout);
  }

  Tensor add_constant(const Shape& shape, DataType type, const std::function<int64_t(int64_t)>& value_at) {
    auto& [tensor, values] =
        constants_.emplace_back(bench_.tensor(shape, Layout::kRowMajor, type), element_count(shape));
    for (int64_t i = 0; i < tensor.count(); ++i) values[i] = static_cast<float>(value_at(i));
    return tensor;
  }

  void set_values() {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    // Further from each other and from zero than a step, so that no difference straddles a kink.
    for (const Tensor& variable : variables_) {
      std::vector<float> values(variable.count());
      const int64_t middle = variable.count() / 2;
      for (int64_t i = 0; i < variable.count(); ++i) values[i] = (static_cast<float>(i - middle) + 0.5F) * 4 * kStep;
      std::ranges::shuffle(values, random);
      bench_.write(variable, values);
    }
    for (const Tensor& gradient : call_.output_gradients)
      bench_.write(gradient, random_values(random, gradient.count()));
    for (const auto& [tensor, values] : constants_) bench_.write(tensor, values);
    if (loss_) bench_.write(call_.loss_scale, {0.25});
  }

  double objective() {
    program_->run(0);
    if (loss_) return 0.25 * loss_->weight * bench_.read(call_.loss_total)[0];
    double sum = 0;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::vector<float> output = bench_.read(outputs_[i]);
      const std::vector<float> weights = bench_.read(call_.output_gradients[i]);
      for (size_t j = 0; j < output.size(); ++j) sum += double{output[j]} * weights[j];
    }
    return sum;
  }

  std::vector<double> differences(const Tensor& variable) {
    std::vector<float> values = bench_.read(variable);
    std::vector<double> slopes;
    for (float& value : values) {
      const auto moved_by = [&](float change) {
        value += change;
        bench_.write(variable, values);
        return objective();
      };
      const double above = moved_by(kStep);
      slopes.push_back((above - moved_by(-2 * kStep)) / (2 * kStep));
      value += kStep;
    }
    bench_.write(variable, values);
    return slopes;
  }

  Workbench bench_;
  std::optional<LossSpec> loss_;
  Call call_;
  std::vector<Tensor> variables_, gradients_, outputs_;
  std::vector<std::pair<Tensor, std::vector<float>>> constants_;
  std::optional<Program> program_;
};

void check(const LayerDefinition& definition, const std::vector<Shape>& inputs,
           const std::vector<TensorSpec>& outputs) {
  constexpr double kTolerance = 1e-3;
  for_each_vector_width([&] {
    EXPECT_LT(GradientChecker(definition, inputs, outputs, make_test_device({2})).worst_error(), kTolerance);
  });
  if (tests_a_card()) return;
  EXPECT_LT(GradientChecker(definition, inputs, outputs, make_remote_device({1})).worst_error(), kTolerance);
}

TEST(Gradients, OfEveryLayerMatchFiniteDifferences) {
  for (const auto& [text, inputs, padded] : cases()) {
    SCOPED_TRACE(text);
    const proto::Layer config = parse(text);
    plan::DataShape data;
    plan::DataShape::Field& ids = *data.add_fields();
    ids.set_vocabulary(kVocabulary);
    plan::DataShape::Field& labels = *data.add_fields();
    labels.set_name("label");
    labels.mutable_shape()->Assign(inputs[0].begin() + 1,
                                   inputs[0].end() - (config.has_softmax_loss() || config.has_nll_loss() ? 1 : 0));
    if (padded) {
      data.add_fields()->set_name("mask");
      data.mutable_fields(2)->add_shape(inputs[0][1]);
    }
    LayerRequest request{config, text, {}, data, config.frozen()};
    for (const Shape& shape : inputs) request.inputs.push_back({shape, Layout::kRowMajor, &ids});
    const LayerDefinition definition = define_layer(request);
    check(definition, inputs, definition.loss ? std::vector<TensorSpec>{} : std::vector{definition.output});
  }
}

TEST(Gradients, OfInsertedLayersMatchFiniteDifferences) {
  const Shape images{2, 3, 4, 5};
  check(define_relayout({images}, Layout::kChannelsLast), {images}, {{images, Layout::kChannelsLast}});
  check(define_relayout({images, Layout::kChannelsLast}, Layout::kRowMajor), {images}, {{images}});
  check({.layer = make_slice(1)}, {{3, 7}}, {{{3, 2}}, {{3, 5}}});
  check({.layer = make_concat(1)}, {{3, 2}, {3, 5}}, {{{3, 7}}});
  check({.layer = make_split()}, {{3, 7}}, {{{3, 7}}, {{3, 7}}});
}

TEST(Gradients, EveryLayerOfTheSchemaIsInTheCatalogAndHasACase) {
  const auto* types = proto::Layer::descriptor()->FindOneofByName("type");
  for (int i = 0; i < types->field_count(); ++i) {
    const auto type = static_cast<proto::Layer::TypeCase>(types->field(i)->number());
    if (type == proto::Layer::kSequential) continue;
    EXPECT_EQ(std::ranges::count(layer_catalog(), type, &CatalogEntry::type), 1) << types->field(i)->name();
    // It has neither weights nor an input that is a number.
    if (type == proto::Layer::kOneHot) continue;
    EXPECT_TRUE(std::ranges::any_of(cases(), [&](const Case& c) { return parse(c.config).type_case() == type; }))
        << types->field(i)->name();
  }
}

}  // namespace
}  // namespace weft::test
