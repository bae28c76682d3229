#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace weft {
namespace wire {
class Envelope;
}

// Bytes that travel without being copied. They must not change until the receiver is done with them.
struct Payload {
  std::span<const std::byte> bytes;
  // Keeps them valid even if the sender's job ends first.
  std::shared_ptr<const void> owner;
};

// A node's one connection to all others. Messages with a payload keep their order among themselves, and so do those
// without, but the small ones never queue behind the large.
class Port {
 public:
  virtual ~Port() = default;

  virtual const std::string& address() const = 0;
  // From any thread; never waits. A message to nobody is dropped, since heartbeats are what find a lost peer.
  virtual void send(const std::string& address, const wire::Envelope& envelope, Payload payload = {}) = 0;
};

// Called on some other thread. It must neither wait nor send.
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

}  // namespace weft
