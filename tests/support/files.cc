#include "tests/support/files.h"

#include <fmt/ranges.h>

#include <fstream>
#include <sstream>

#include "common/storage/safetensors.h"

namespace weft::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "weft-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Scratch::write(const std::string& name, const std::string& bytes) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return *this / name;
}

std::string in_source(const std::string& path) {
  // Set where the tests run away from the clone that built them.
  const char* moved = secure_getenv("WEFT_SOURCE_DIR");
  return std::string(moved != nullptr ? moved : WEFT_SOURCE_DIR) + "/" + path;
}

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::string npy_bytes(const Shape& shape, const std::vector<float>& values) {
  const std::string header =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}\n", fmt::join(shape, ", "));
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

NamedValues read_weights(const std::string& path) {
  NamedValues weights;
  for (const auto& [name, array] : read_safetensors(path)) {
    weights[name].resize(element_count(array.shape));
    array.read(0, weights[name]);
  }
  return weights;
}

}  // namespace weft::test
