#include <zlib.h>

#include <boost/endian/conversion.hpp>
#include <map>

#include "common/error.h"
#include "common/host.h"
#include "common/text.h"
#include "worker/data/array_files.h"

namespace weft {
namespace {

// zlib reads a file that is not gzipped as it is.
class GzipReader {
 public:
  explicit GzipReader(const std::filesystem::path& path) : name_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) throw InputError("cannot read {}: {}", name_, describe_errno(errno));
    gzbuffer(file_.get(), 1U << 17U);
  }

  bool is_zipped() const { return gzdirect(file_.get()) == 0; }

  // Returns how many bytes there were.
  size_t read(void* to, size_t bytes) {
    const size_t got = gzfread(to, 1, bytes, file_.get());
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) throw InputError("cannot read {}: {}", name_, describe_errno(errno));
    if (code == Z_BUF_ERROR) throw InputError("{} is cut short: its gzip stream ends early", name_);
    if (code != Z_OK) throw InputError("{} is damaged: its gzip stream does not decode", name_);
    return got;
  }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

// Two zero bytes, the number type, the rank, each size in four bytes, then the numbers. All are big-endian.
Array read_idx(const std::filesystem::path& path) {
  using enum NumberType;
  const std::map<uint8_t, NumberType> types{{8, kU8}, {9, kI8}, {11, kI16}, {12, kI32}, {13, kF32}, {14, kF64}};
  GzipReader file(path);
  std::array<uint8_t, 4> word{};
  if (file.read(word.data(), 4) < 4 || word[0] != 0 || word[1] != 0 || !types.contains(word[2])) {
    throw InputError("{} is not an idx file: it does not begin with an idx header", path.string());
  }
  Array array{.source = path, .shape = Shape(word[3]), .type = types.at(word[2]), .big_endian = true};
  for (int64_t& size : array.shape) {
    if (file.read(word.data(), 4) < 4) throw InputError("{} is cut short inside its header", path.string());
    size = boost::endian::load_big_u32(word.data());
  }

  if (!file.is_zipped() && std::filesystem::is_regular_file(path)) {
    array.bytes = map_file(path);
    array.bytes.view = array.bytes.view.subspan(word.size() * (1 + array.shape.size()));
    array.check_size();
    return array;
  }
  const size_t expected = element_count(array.shape) * size_of(array.type);
  if (expected > usable_memory()) {
    throw InputError("{} claims the shape {}, which does not fit in memory; unzipped, it would stream", path.string(),
                     to_string(array.shape));
  }
  // Asking for one byte more finds a file that is too long, and makes zlib check its checksum.
  const std::shared_ptr buffer = std::make_unique_for_overwrite<std::byte[]>(expected + 1);
  array.bytes = {{buffer.get(), file.read(buffer.get(), expected + 1)}, buffer};
  array.check_size();
  return array;
}

}  // namespace weft
