#include "common/storage/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "common/error.h"

namespace weft {
namespace {

// A file is the header's length in 8 little-endian bytes, the header in JSON, and the tensors' bytes.
constexpr size_t kLengthBytes = 8;
constexpr const char* kMetadata = "__metadata__";

NumberType parse_type(const std::string& name, const std::string& source) {
  using enum NumberType;
  const std::map<std::string, NumberType> types{
      {"BOOL", kU8}, {"U8", kU8},   {"I8", kI8},   {"U16", kU16}, {"I16", kI16}, {"U32", kU32},  {"I32", kI32},
      {"U64", kU64}, {"I64", kI64}, {"F16", kF16}, {"F32", kF32}, {"F64", kF64}, {"BF16", kBF16}};
  if (!types.contains(name)) throw InputError("{} has the type {}; save it as F32, F16 or BF16", source, name);
  return types.at(name);
}

Array parse_entry(const nlohmann::json& entry, const Bytes& body, const std::string& source) {
  const auto [begin, end] = entry.at("data_offsets").get<std::array<size_t, 2>>();
  if (begin > end || end > body.view.size()) throw InputError("{} lies past the file's end: it is cut short", source);
  Array array{.source = source,
              .shape = entry.at("shape").get<Shape>(),
              .type = parse_type(entry.at("dtype").get<std::string>(), source),
              .bytes = {body.view.subspan(begin, end - begin), body.owner}};
  array.check_size();
  return array;
}

// Calls read(the header, the tensors' bytes).
void parse(const std::filesystem::path& path, const std::function<void(const nlohmann::json&, const Bytes&)>& read) {
  const Bytes file = map_file(path);
  uint64_t length = 0;
  std::memcpy(&length, file.view.data(), std::min(kLengthBytes, file.view.size()));
  if (file.view.size() < kLengthBytes || length > file.view.size() - kLengthBytes) {
    throw InputError("{} is not a safetensors file, or it is cut short", path.string());
  }
  // The library copies and prints nested values by recursion.
  const auto limit_depth = [&](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
    if (depth > 8) throw InputError("{} is not a safetensors file: its header nests too deeply", path.string());
    return true;
  };
  try {
    read(nlohmann::json::parse(file.text().substr(kLengthBytes, length), limit_depth),
         {file.view.subspan(kLengthBytes + length), file.owner});
  } catch (const nlohmann::json::exception& error) {
    throw InputError("{} is not a safetensors file: {}", path.string(), error.what());
  }
}

}  // namespace

std::map<std::string, Array> read_safetensors(const std::filesystem::path& path) {
  std::map<std::string, Array> tensors;
  parse(path, [&](const nlohmann::json& header, const Bytes& body) {
    for (const auto& [name, entry] : header.items()) {
      if (name != kMetadata) tensors[name] = parse_entry(entry, body, fmt::format("{} in {}", name, path.string()));
    }
  });
  return tensors;
}

Metadata read_safetensors_metadata(const std::filesystem::path& path) {
  Metadata metadata;
  parse(path, [&](const nlohmann::json& header, const Bytes&) { metadata = header.value(kMetadata, Metadata()); });
  return metadata;
}

SafetensorsWriter::SafetensorsWriter(std::filesystem::path path,
                                     const std::vector<std::pair<std::string, Shape>>& tensors, Metadata metadata)
    : path_(std::move(path)), partial_path_(path_.string() + ".partial"), file_(partial_path_) {
  // Hugging Face's loaders insist on "format".
  metadata.insert({{"format", "pt"}, {"weft_format_version", "1"}});
  nlohmann::json header;
  header[kMetadata] = metadata;
  int64_t size = 0;
  for (const auto& [name, shape] : tensors) {
    offsets_.push_back(size);
    size += element_count(shape) * int64_t{sizeof(float)};
    header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {offsets_.back(), size}}};
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const int64_t length = std::ssize(text);
  for (int64_t& offset : offsets_) offset += int64_t{kLengthBytes} + length;
  try {
    file_.reserve(int64_t{kLengthBytes} + length + size);
    file_.write_at(0, std::as_bytes(std::span(&length, 1)));
    file_.write_at(kLengthBytes, std::as_bytes(std::span(text)));
  } catch (const RunError&) {
    std::filesystem::remove(partial_path_);
    throw;
  }
}

SafetensorsWriter::~SafetensorsWriter() {
  std::error_code gone_once_committed;
  std::filesystem::remove(partial_path_, gone_once_committed);
}

void SafetensorsWriter::write(size_t tensor, int64_t first, std::span<const float> values) {
  file_.write_at(offsets_.at(tensor) + first * int64_t{sizeof(float)}, std::as_bytes(values));
}

}  // namespace weft
