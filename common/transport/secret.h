#pragma once

#include <filesystem>
#include <string>

namespace weft {

// The keys of a cluster, all derived from its one secret. Whoever holds it may do everything; nobody else, anything.
struct Secret {
  struct KeyPair {
    std::string public_key, secret_key;
  };

  // Throws an InputError unless the file holds what write_new_secret wrote.
  static Secret read(const std::filesystem::path& path);

  // The file, for messages.
  std::string source;
  // For the two ends of a CURVE connection.
  KeyPair listener, dialler;
  // What each TensorKey is made from.
  std::string for_tensors;
};

// Only its owner can read the file. Throws an InputError if it exists.
void write_new_secret(const std::filesystem::path& path);

// For names that must not repeat; never zero.
uint64_t random_token();

}  // namespace weft
