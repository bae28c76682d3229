#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "common/transport/secret.h"

namespace weft {

// Protects the tensors that are sent to one port, with AEGIS-256, which takes a sixth of the time of CURVE's cipher.
//
// It is made from the cluster's secret and the port's salt. A salt lives only in memory and travels only under CURVE,
// so a secret that leaks later does not open recorded traffic.
class TensorKey {
 public:
  // A random nonce, and the tag that proves the tensor and its envelope.
  struct Seal {
    std::array<unsigned char, 32> nonce, tag;
  };

  static std::string new_salt();

  TensorKey(const Secret& secret, std::string_view salt);

  // Fills as many bytes of `sealed` as the tensor has.
  Seal seal(std::string_view envelope, std::span<const std::byte> tensor, std::byte* sealed) const;
  // In place. Returns false if anything was changed on the way.
  bool open(std::string_view envelope, const Seal& seal, std::span<std::byte> tensor) const;

  // Shows that whoever gives this name holds the key, and gives nothing away.
  std::string password_for(std::string_view name) const;

 private:
  std::string cipher_key_, password_key_;
};

}  // namespace weft
