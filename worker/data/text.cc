#include <absl/strings/str_replace.h>

#include "common/error.h"
#include "worker/data/array_files.h"

namespace weft {

Array read_text_bytes(const std::filesystem::path& path) {
  Bytes bytes = map_file(path);
  if (bytes.text().starts_with("\xFF\xFE") || bytes.text().starts_with("\xFE\xFF")) {
    throw InputError("{} is UTF-16, in which every other byte of plain text is zero; save it as UTF-8", path.string());
  }
  bytes.view = std::as_bytes(std::span(without_byte_order_mark(bytes.text())));
  if (bytes.text().find("\r\n") != std::string_view::npos) {
    const auto text = std::make_shared<std::string>(absl::StrReplaceAll(bytes.text(), {{"\r\n", "\n"}}));
    bytes = {std::as_bytes(std::span(*text)), text};
  }
  return {.source = path, .shape = {std::ssize(bytes.view)}, .type = NumberType::kU8, .bytes = bytes};
}

}  // namespace weft
