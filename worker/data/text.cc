#include <absl/strings/str_split.h>

#include "common/error.h"
#include "common/storage/spool.h"
#include "worker/data/array_files.h"

namespace weft {

Array read_text_bytes(const std::filesystem::path& path) {
  Bytes bytes = map_file(path);
  if (bytes.text().starts_with("\xFF\xFE") || bytes.text().starts_with("\xFE\xFF")) {
    throw InputError("{} is UTF-16, in which every other byte of plain text is zero; save it as UTF-8", path.string());
  }
  bytes.view = std::as_bytes(std::span(without_byte_order_mark(bytes.text())));
  if (bytes.text().contains("\r\n")) {
    Spool copy;
    const char* line_end = "";
    for (const std::string_view line : absl::StrSplit(bytes.text(), "\r\n")) {
      copy.append(std::exchange(line_end, "\n"));
      copy.append(line);
    }
    bytes = std::move(copy).finish();
  }
  return {.source = path, .shape = {std::ssize(bytes.view)}, .type = NumberType::kU8, .bytes = bytes};
}

}  // namespace weft
