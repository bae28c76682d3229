#pragma once

#include <fmt/format.h>

#include <deque>
#include <optional>

#include "common/transport/listener.h"
#include "common/transport/sockets.h"

namespace weft {

// A DEALER that says when its connection breaks or is refused. ZeroMQ dials again by itself, but what was in flight is
// gone.
class Outbox : public WatchedSocket {
 public:
  Outbox(boost::asio::io_context& loop, zmq::context_t& context, zmq::socket_t dealer,
         const std::function<void()>& on_break)
      : WatchedSocket(loop, std::move(dealer)) {
    const std::string name = fmt::format("inproc://monitor-{}", random_token());
    zmq::socket_t events = make_socket(context, zmq::socket_type::pair);
    zmq_socket_monitor(socket().handle(), name.c_str(), ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED);
    events.connect(name);
    monitor_.emplace(loop, std::move(events), [on_break](Frames&) { on_break(); });
  }

  // The monitor would otherwise block ZeroMQ's thread on an event that nobody reads.
  ~Outbox() { zmq_socket_monitor(socket().handle(), nullptr, 0); }

  // The frames are made only once the socket has room for them.
  void send(std::function<Frames()> make_frames) {
    backlog_.push_back(std::move(make_frames));
    if (backlog_.size() == 1) work_off();
  }

 private:
  void work_off() {
    for (; !backlog_.empty() && is_ready_for(ZMQ_POLLOUT); backlog_.pop_front())
      zmq::send_multipart(socket(), backlog_.front()(), zmq::send_flags::dontwait);
    if (!backlog_.empty()) at_next_change([this] { work_off(); });
  }

  std::optional<Listener> monitor_;
  std::deque<std::function<Frames()>> backlog_;
};

}  // namespace weft
