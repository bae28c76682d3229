#include "common/transport/secret.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/strip.h>
#include <sodium.h>

#include "common/error.h"
#include "common/storage/file.h"

namespace weft {
namespace {

constexpr std::string_view kPrefix = "weft-secret-1:";
constexpr size_t kKeyBytes = 32;

unsigned char* raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

void start_sodium() {
  if (sodium_init() < 0) throw RunError("libsodium cannot start");
}

std::string derive(std::string master, uint64_t purpose) {
  std::string key(kKeyBytes, '\0');
  crypto_kdf_derive_from_key(raw(key), key.size(), purpose, "weft-key", raw(master));
  return key;
}

Secret::KeyPair derive_pair(const std::string& master, uint64_t purpose) {
  std::string seed = derive(master, purpose);
  Secret::KeyPair pair{std::string(kKeyBytes, '\0'), std::string(kKeyBytes, '\0')};
  crypto_box_seed_keypair(raw(pair.public_key), raw(pair.secret_key), raw(seed));
  return pair;
}

}  // namespace

Secret Secret::read(const std::filesystem::path& path) {
  start_sodium();
  const std::string contents = read_small_file(path, 4096);
  std::string_view text = absl::StripAsciiWhitespace(without_byte_order_mark(contents));
  std::string master;
  if (!absl::ConsumePrefix(&text, kPrefix) || !absl::HexStringToBytes(text, &master) || master.size() != kKeyBytes) {
    throw InputError("{} does not hold a whole cluster secret; make one with `weft keygen FILE`", path.string());
  }
  return {path, derive_pair(master, 1), derive_pair(master, 2), derive(master, 3)};
}

void write_new_secret(const std::filesystem::path& path) {
  start_sodium();
  std::string master(kKeyBytes, '\0');
  randombytes_buf(master.data(), master.size());
  try {
    OutputFile file(path, /*permissions=*/0600);
    file.append(fmt::format("{}{}\n", kPrefix, absl::BytesToHexString(master)));
    file.commit_as(path);
  } catch (const RunError& error) {
    throw InputError("{}", error.what());
  }
}

uint64_t random_token() {
  start_sodium();
  uint64_t token = 0;
  while (token == 0) randombytes_buf(&token, sizeof(token));
  return token;
}

}  // namespace weft
