#pragma once

#include <cstdint>
#include <string>

namespace weft {

constexpr uint16_t kUsualPort = 7070;

// A host and a TCP port, as users type them. IPv4 only.
struct Endpoint {
  // Takes HOST:PORT, HOST or :PORT, and throws an InputError for anything else.
  static Endpoint parse(const std::string& text, const Endpoint& defaults);

  std::string text() const { return host + ":" + std::to_string(port); }
  std::string address() const { return "tcp://" + text(); }
  // The host as an IP address. Throws a RunError if it has none.
  std::string resolve() const;
  // This host's IP address on the route to it. Nothing is sent.
  std::string local_address_towards() const;

  std::string host;
  // For listening, 0 means any free port.
  uint16_t port = 0;
};

}  // namespace weft
