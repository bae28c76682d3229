#include "cli/onnx/onnx_model.h"

#include <absl/cleanup/cleanup.h>
#include <absl/functional/overload.h>
#include <onnx/onnx_pb.h>

#include <ranges>

#include "common/error.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// Of 2022: the first with LayerNormalization.
constexpr int kOperatorSet = 17;
constexpr int kFileFormat = 8;
// With room for the lengths that come before the weights.
constexpr int64_t kLargestMessage = std::numeric_limits<int32_t>::max() - (1 << 20);
// So that a runtime can map each weight.
constexpr int64_t kPageBytes = 4096;

void declare(onnx::ValueInfoProto& value, const std::string& name, const Shape& shape, OnnxModel::Type type) {
  value.set_name(name);
  onnx::TypeProto::Tensor& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type));
  tensor.mutable_shape()->add_dim()->set_dim_param("batch");
  for (const int64_t size : shape | std::views::drop(1)) tensor.mutable_shape()->add_dim()->set_dim_value(size);
}

template <class Number>
std::string_view bytes_of(std::span<const Number> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

int64_t byte_count(const onnx::TensorProto& tensor) {
  return element_count(Shape(tensor.dims().begin(), tensor.dims().end())) * int64_t{sizeof(float)};
}

void read_in_blocks(const std::vector<OnnxModel::Stretch>& stretches,
                    const std::function<void(std::string_view)>& take) {
  constexpr int64_t kBlockSize = 1 << 18;
  std::vector<float> block;
  for (const auto& [array, range] : stretches) {
    for (int64_t first = range.begin; first < range.end; first += kBlockSize) {
      block.resize(std::min(kBlockSize, range.end - first));
      array->read(first, std::span(block));
      array->bytes.forget(first * size_of(array->type), block.size() * size_of(array->type));
      take(bytes_of<float>(block));
    }
  }
}

void set_entry(onnx::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

}  // namespace

OnnxModel::OnnxModel(const std::string& name) : model_(std::make_unique<onnx::ModelProto>()) {
  model_->set_ir_version(kFileFormat);
  model_->add_opset_import()->set_version(kOperatorSet);
  model_->set_producer_name("weft");
  model_->mutable_graph()->set_name(name.empty() ? "net" : name);
}

OnnxModel::~OnnxModel() = default;

OnnxModel::Value OnnxModel::input(const std::string& name, const Shape& shape, Type type) {
  declare(*model_->mutable_graph()->add_input(), name, shape, type);
  return name;
}

void OnnxModel::output(const std::string& name, const Value& value, const Shape& shape) {
  apply("Identity", {value});
  model_->mutable_graph()->mutable_node()->rbegin()->set_output(0, name);
  declare(*model_->mutable_graph()->add_output(), name, shape, Type::kFloat);
}

void OnnxModel::describe(const std::string& key, const std::string& text) {
  set_entry(*model_->add_metadata_props(), key, text);
}

OnnxModel::Value OnnxModel::new_name(std::string_view kind) { return fmt::format("{}/{}_{}", scope_, kind, names_++); }

OnnxModel::Value OnnxModel::apply(const char* operation, const std::vector<Value>& inputs, const Attributes& attributes,
                                  int outputs) {
  using onnx::AttributeProto;
  onnx::NodeProto& node = *model_->mutable_graph()->add_node();
  node.set_op_type(operation);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  // The standard allows an empty one at the end, but ONNX Runtime crashes on some.
  while (node.input().rbegin()->empty()) node.mutable_input()->RemoveLast();
  while (node.output_size() < outputs) node.add_output(new_name(operation));
  node.set_name(node.output(0));
  for (const auto& [name, setting] : attributes) {
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    const auto set = absl::Overload(
        [&](int64_t number) {
          attribute.set_i(number);
          return AttributeProto::INT;
        },
        [&](float number) {
          attribute.set_f(number);
          return AttributeProto::FLOAT;
        },
        [&](const std::string& text) {
          attribute.set_s(text);
          return AttributeProto::STRING;
        },
        [&](const Shape& numbers) {
          attribute.mutable_ints()->Assign(numbers.begin(), numbers.end());
          return AttributeProto::INTS;
        });
    attribute.set_type(std::visit(set, setting));
  }
  return node.output(outputs - 1);
}

onnx::TensorProto& OnnxModel::add_tensor(const std::string& name, const Shape& shape, Type type) {
  onnx::TensorProto& tensor = *model_->mutable_graph()->add_initializer();
  tensor.set_name(name);
  tensor.mutable_dims()->Assign(shape.begin(), shape.end());
  tensor.set_data_type(static_cast<int>(type));
  return tensor;
}

OnnxModel::Value OnnxModel::floats(const Shape& shape, const std::vector<float>& numbers) {
  onnx::TensorProto& tensor = add_tensor(new_name("constant"), shape, Type::kFloat);
  tensor.set_raw_data(bytes_of<float>(numbers));
  return tensor.name();
}

OnnxModel::Value OnnxModel::integers(const Shape& shape, const Shape& numbers) {
  onnx::TensorProto& tensor = add_tensor(new_name("constant"), shape, Type::kInt64);
  tensor.set_raw_data(bytes_of<int64_t>(numbers));
  return tensor.name();
}

OnnxModel::Value OnnxModel::weight(const std::string& name, const Shape& shape, std::vector<Stretch> stretches) {
  if (!weights_.contains(name)) weights_[name] = {&add_tensor(name, shape, Type::kFloat), std::move(stretches)};
  return name;
}

std::vector<fs::path> OnnxModel::save(const fs::path& path, bool weights_apart) && {
  auto bytes = static_cast<int64_t>(model_->ByteSizeLong());
  for (const auto& [tensor, stretches] : weights_ | std::views::values) bytes += byte_count(*tensor);
  const fs::path data_path = path.string() + ".data";
  const std::array<fs::path, 2> partial{path.string() + ".partial", data_path.string() + ".partial"};
  const auto remove_partial = [&] {
    std::error_code absent;
    for (const fs::path& file : partial) fs::remove(file, absent);
  };
  remove_partial();
  const absl::Cleanup tidy = remove_partial;

  std::optional<OutputFile> data;
  if (weights_apart || bytes > kLargestMessage) data.emplace(partial[1]);
  int64_t offset = 0;
  for (const auto& [tensor, stretches] : weights_ | std::views::values) {
    // Shape inference reads small constants, and cannot if they lie apart.
    if (!data || byte_count(*tensor) < kPageBytes) {
      std::string& inside = *tensor->mutable_raw_data();
      inside.reserve(byte_count(*tensor));
      read_in_blocks(stretches, [&](std::string_view block) { inside.append(block); });
      continue;
    }
    data->truncate(offset = round_up(offset, kPageBytes));
    tensor->set_data_location(onnx::TensorProto::EXTERNAL);
    set_entry(*tensor->add_external_data(), "location", data_path.filename());
    set_entry(*tensor->add_external_data(), "offset", std::to_string(offset));
    set_entry(*tensor->add_external_data(), "length", std::to_string(byte_count(*tensor)));
    read_in_blocks(stretches, [&](std::string_view block) { data->append(block); });
    offset += byte_count(*tensor);
  }
  std::string text;
  if (!model_->SerializeToString(&text)) throw RunError("the model passes ONNX's 2 GiB even without its weights");
  OutputFile file(partial[0]);
  file.append(text);
  if (data) data->commit_as(data_path);
  file.commit_as(path);
  return data ? std::vector{path, data_path} : std::vector{path};
}

}  // namespace weft
