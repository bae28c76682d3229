#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "common/transport/endpoint.h"
#include "common/transport/secret.h"

namespace weft {
namespace wire {
class Envelope;
}

// Raised whenever nodes of two versions could misunderstand each other.
constexpr uint32_t kProtocolVersion = 2;
// The most that an envelope may hold. A larger tensor travels as several frames.
constexpr size_t kMaxFrameBytes = 64'000'000;

// Bytes that travel without being copied. They must not change until the receiver is done with them.
struct Payload {
  std::span<const std::byte> bytes;
  // Keeps them valid even if the sender's job ends first.
  std::shared_ptr<const void> owner;
};

// A node's one connection to all others. Messages without a payload keep their order, and never queue behind tensors.
class Port {
 public:
  virtual ~Port() = default;

  virtual const std::string& address() const = 0;
  // From any thread; never waits. `address` is a port's, or the route of a request. A message to nobody is dropped,
  // since heartbeats are what find a lost peer.
  virtual void send(const std::string& address, const wire::Envelope& envelope, Payload payload = {}) = 0;
  // Between jobs: drops the connections to all other addresses with whatever they still hold, and all shared memory.
  virtual void keep_only(const std::set<std::string>& /*addresses*/) {}
};

// An address without what only ports need: "10.0.0.5:40123".
std::string describe_address(const std::string& address);

// Also told of broken connections. Called on some other thread. It must neither wait nor send.
using Receiver = std::function<void(wire::Envelope, Payload)>;

class Network {
 public:
  virtual ~Network() = default;

  // `name` is unique on the network. `receiver` is not called after the port is destroyed.
  virtual std::unique_ptr<Port> open(const std::string& name, Receiver receiver) = 0;
};

// Joins the threads of one process by passing pointers. It must outlive its ports.
std::unique_ptr<Network> make_thread_network();

// Joins processes over ZeroMQ, on Unix sockets in `folder`. Whoever can enter the folder can join.
std::unique_ptr<Network> make_socket_network(const std::string& folder);

struct TcpSettings {
  Secret secret;
  Endpoint listen;
  // What others are told, where that differs. An empty host or a port of 0 stands for the one listened on.
  Endpoint advertise;
  // Exchange tensors unencrypted with the peers that ask for the same.
  bool plain_tensors = false;
  // Where to keep shared memory, if not in System V's segments.
  std::filesystem::path shared_folder;
  // Take tensors on a second, arbitrary port, where they cost far less than under CURVE.
  bool has_tensor_port = false;
};

// Joins hosts over ZeroMQ. Every connection proves that both ends hold the secret. It has room for one port.
std::unique_ptr<Network> make_tcp_network(TcpSettings settings);

}  // namespace weft
