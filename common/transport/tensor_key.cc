#include "common/transport/tensor_key.h"

#include <fmt/format.h>
#include <sodium.h>

namespace weft {
namespace {

static_assert(sizeof(TensorKey::Seal) == crypto_aead_aegis256_NPUBBYTES + crypto_aead_aegis256_ABYTES);

const unsigned char* raw(const void* bytes) { return static_cast<const unsigned char*>(bytes); }
unsigned char* raw(void* bytes) { return static_cast<unsigned char*>(bytes); }

std::string keyed_hash(const std::string& key, std::string_view text) {
  std::string hash(crypto_aead_aegis256_KEYBYTES, '\0');
  crypto_generichash(raw(hash.data()), hash.size(), raw(text.data()), text.size(), raw(key.data()), key.size());
  return hash;
}

}  // namespace

std::string TensorKey::new_salt() { return fmt::format("{:016x}{:016x}", random_token(), random_token()); }

TensorKey::TensorKey(const Secret& secret, std::string_view salt)
    : cipher_key_(keyed_hash(secret.for_tensors, fmt::format("cipher {}", salt))),
      password_key_(keyed_hash(secret.for_tensors, fmt::format("password {}", salt))) {}

TensorKey::Seal TensorKey::seal(std::string_view envelope, std::span<const std::byte> tensor, std::byte* sealed) const {
  Seal seal{};
  randombytes_buf(seal.nonce.data(), seal.nonce.size());
  crypto_aead_aegis256_encrypt_detached(raw(sealed), seal.tag.data(), nullptr, raw(tensor.data()), tensor.size(),
                                        raw(envelope.data()), envelope.size(), nullptr, seal.nonce.data(),
                                        raw(cipher_key_.data()));
  return seal;
}

bool TensorKey::open(std::string_view envelope, const Seal& seal, std::span<std::byte> tensor) const {
  return crypto_aead_aegis256_decrypt_detached(raw(tensor.data()), nullptr, raw(tensor.data()), tensor.size(),
                                               seal.tag.data(), raw(envelope.data()), envelope.size(),
                                               seal.nonce.data(), raw(cipher_key_.data())) == 0;
}

std::string TensorKey::password_for(std::string_view name) const { return keyed_hash(password_key_, name); }

}  // namespace weft
