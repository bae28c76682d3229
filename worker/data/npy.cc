#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cstring>
#include <map>

#include "common/error.h"
#include "worker/data/array_files.h"

namespace weft {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
// Returns what lies between `open` and `close` straight after the key's colon.
std::optional<std::string_view> entry(std::string_view header, std::string_view key, char open, char close) {
  const size_t begin = header.find_first_not_of("': ", std::min(header.find(key), header.size()) + key.size());
  if (begin == std::string_view::npos) return std::nullopt;
  const std::string_view value = header.substr(begin + (header[begin] == open ? 1 : 0));
  return value.substr(0, value.find(close));
}

void parse_header(std::string_view header, Array& array) {
  using enum NumberType;
  const std::map<std::string_view, NumberType> types{{"b1", kU8},  {"u1", kU8},  {"i1", kI8},  {"u2", kU16},
                                                     {"i2", kI16}, {"u4", kU32}, {"i4", kI32}, {"u8", kU64},
                                                     {"i8", kI64}, {"f2", kF16}, {"f4", kF32}, {"f8", kF64}};
  const auto type = entry(header, "'descr", '\'', '\'');
  const auto order = entry(header, "'fortran_order", ' ', ',');
  const auto shape = entry(header, "'shape", '(', ')');
  if (!type || !order || !shape) throw InputError("{} has a damaged npy header", array.source);
  if (type->empty() || !types.contains(type->substr(1))) {
    throw InputError("{} has the dtype {:?}, which is not a plain number; convert it with astype", array.source, *type);
  }
  array.type = types.at(type->substr(1));
  array.big_endian = type->front() == '>';
  array.column_major = order->starts_with("True");
  // Python 2 wrote long integers with an L.
  for (const std::string_view size : absl::StrSplit(*shape, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &array.shape.emplace_back())) throw InputError("{} has a damaged shape", array.source);
  }
}

}  // namespace

// The magic, two bytes of version, the header's length (two bytes in version 1, later four), the header, the numbers.
Array read_npy(const std::filesystem::path& path) {
  const Bytes file = map_file(path);
  const std::string_view text = file.text();
  if (text.starts_with("PK")) throw InputError("{} is an npz archive; save each array with numpy.save", path.string());
  if (!text.starts_with(kMagic)) throw InputError("{} is not an npy file: it has no NUMPY mark", path.string());

  constexpr size_t kLengthOffset = 8;
  const size_t header_offset = kLengthOffset + (text.substr(kMagic.size()).starts_with('\1') ? 2 : 4);
  uint32_t length = 0;
  if (text.size() >= header_offset) std::memcpy(&length, &text[kLengthOffset], header_offset - kLengthOffset);
  if (text.size() < header_offset + length) throw InputError("{} is cut short inside its header", path.string());

  Array array{.source = path, .bytes = {file.view.subspan(header_offset + length), file.owner}};
  parse_header(text.substr(header_offset, length), array);
  array.check_size();
  return array;
}

}  // namespace weft
