#pragma once

#include <zmq.hpp>

#include "common/transport/port.h"
#include "common/transport/secret.h"

// How Weft sets up every ZeroMQ socket.
namespace weft {

inline zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  // Credits bound the queues. A high-water mark counts messages, not bytes, and would block or drop.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  // The default would wait for ever to deliver to a dead peer.
  socket.set(zmq::sockopt::linger, 0);
  // For each frame, with room for CURVE's own bytes. It binds a stranger's handshake too.
  socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMaxFrameBytes + 1024));
  // A connection may be dead without either end having been told. These find out, when idle and when sending.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 5);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, 3);
  socket.set(zmq::sockopt::tcp_maxrt, 30'000);
  return socket;
}

inline void dial_with(const Secret& secret, zmq::socket_t& socket) {
  socket.set(zmq::sockopt::curve_serverkey, secret.listener.public_key);
  socket.set(zmq::sockopt::curve_publickey, secret.dialler.public_key);
  socket.set(zmq::sockopt::curve_secretkey, secret.dialler.secret_key);
}

}  // namespace weft
