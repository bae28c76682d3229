#pragma once

#include <optional>

#include "common/transport/port.h"
#include "proto/service.pb.h"

namespace weft {

// Asks a coordinator things, one at a time. It only dials, so it works from behind a published port.
class Client {
 public:
  static constexpr double kUsualPatience = 15;

  Client(Endpoint coordinator, Secret secret, uint32_t protocol = kProtocolVersion);
  ~Client();

  // Nothing if no reply comes in time. Throws an InputError if the coordinator holds another secret or finds the
  // request wrong, and a RunError if it fails otherwise.
  std::optional<wire::Reply> try_ask(wire::Request request, double seconds);
  // Asks again while the coordinator is silent, and throws a RunError after `seconds`.
  wire::Reply ask(const wire::Request& request, double seconds = kUsualPatience);

 private:
  struct Connection;

  void explain_broken_handshake();

  const Endpoint coordinator_;
  const Secret secret_;
  const uint32_t protocol_;
  std::unique_ptr<Connection> connection_;
  uint64_t serial_ = 0;
  // Whether ZeroMQ was heard there after the last broken handshake.
  bool was_listening_ = false;
};

// A failure as it travels, and back.
wire::Failure to_failure(const std::exception& error);
[[noreturn]] void throw_failure(const wire::Failure& failure);

}  // namespace weft
