#pragma once

#include <map>
#include <variant>

#include "common/storage/array.h"

namespace onnx {
class ModelProto;
class TensorProto;
}  // namespace onnx

namespace weft {

// An ONNX model as it is being built. A value is known by its name.
class OnnxModel {
 public:
  using Value = std::string;
  using Attributes = std::map<std::string, std::variant<int64_t, float, std::string, Shape>>;
  // ONNX's own numbers.
  enum class Type : uint8_t { kFloat = 1, kInt32 = 6, kInt64 = 7 };
  // Some of an array's numbers.
  struct Stretch {
    const Array* array;
    Range range;
  };

  explicit OnnxModel(const std::string& name);
  ~OnnxModel();

  // The first dimension of these two is left free.
  Value input(const std::string& name, const Shape& shape, Type type);
  void output(const std::string& name, const Value& value, const Shape& shape);
  void describe(const std::string& key, const std::string& text);

  // What is made from now on has a name that begins so.
  void enter(const std::string& scope) { scope_ = scope; }
  // An empty input is one that is left out. Of several outputs, it returns the last.
  Value apply(const char* operation, const std::vector<Value>& inputs, const Attributes& attributes = {},
              int outputs = 1);
  Value cast(const Value& value, Type type) { return apply("Cast", {value}, {{"to", static_cast<int64_t>(type)}}); }

  Value scalar(double number) { return floats({}, {static_cast<float>(number)}); }
  Value floats(const Shape& shape, const std::vector<float>& numbers);
  Value integer(int64_t number) { return integers({}, {number}); }
  Value list(const Shape& numbers) { return integers({std::ssize(numbers)}, numbers); }
  // The stretches end to end, which are read only when it is saved. One name is stored once.
  Value weight(const std::string& name, const Shape& shape, std::vector<Stretch> stretches);

  // A protobuf message cannot pass 2 GiB. If this would, or is asked to, the weights go into <path>.data. Returns the
  // files, each of which is whole or as it was.
  std::vector<std::filesystem::path> save(const std::filesystem::path& path, bool weights_apart) &&;

 private:
  Value new_name(std::string_view kind);
  Value integers(const Shape& shape, const Shape& numbers);
  onnx::TensorProto& add_tensor(const std::string& name, const Shape& shape, Type type);

  std::unique_ptr<onnx::ModelProto> model_;
  std::string scope_;
  int64_t names_ = 0;
  std::map<std::string, std::pair<onnx::TensorProto*, std::vector<Stretch>>> weights_;
};

}  // namespace weft
