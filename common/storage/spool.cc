#include "common/storage/spool.h"

#include <unistd.h>

#include "common/error.h"
#include "common/text.h"

namespace weft {
namespace {

constexpr size_t kMostInMemory = size_t{64} << 20;

}  // namespace

void Spool::append(std::string_view text) {
  buffer_ += text;
  if (buffer_.size() > kMostInMemory) spill();
}

void Spool::spill() {
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  if (!file_) {
    std::string name = folder / "weft-XXXXXX";
    file_ = {fdopen(mkstemp(name.data()), "w"), std::fclose};
    if (file_) unlink(name.c_str());
  }
  if (!file_ || std::fwrite(buffer_.data(), 1, buffer_.size(), file_.get()) != buffer_.size() ||
      std::fflush(file_.get()) != 0) {
    throw RunError("cannot write a converted copy of the data in {}: {}; set TMPDIR", folder.string(),
                   describe_errno(errno));
  }
  buffer_.clear();
}

Bytes Spool::finish() && {
  if (file_) {
    spill();
    return map_file(fmt::format("/proc/self/fd/{}", fileno(file_.get())));
  }
  const auto text = std::make_shared<std::string>(std::move(buffer_));
  return {std::as_bytes(std::span(*text)), text};
}

}  // namespace weft
