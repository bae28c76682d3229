#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <functional>
#include <zmq_addon.hpp>

// ZeroMQ's sockets on an event loop. Only the loop's thread may use them.
namespace weft {

using Frames = std::vector<zmq::message_t>;

// A socket's descriptor signals only a change, so its owner must look at its events after every use, sending included.
class WatchedSocket {
 public:
  WatchedSocket(boost::asio::io_context& loop, zmq::socket_t socket)
      : socket_(std::move(socket)), signal_(loop, socket_.get(zmq::sockopt::fd)) {}
  ~WatchedSocket() { signal_.release(); }

  zmq::socket_t& socket() { return socket_; }

  std::string port() const {
    const std::string endpoint = socket_.get(zmq::sockopt::last_endpoint);
    return endpoint.substr(endpoint.rfind(':') + 1);
  }

 protected:
  bool is_ready_for(int event) { return (socket_.get(zmq::sockopt::events) & event) != 0; }

  // Neither is called once this is destroyed, though it may be queued by then.
  void soon(std::function<void()> act) {
    boost::asio::post(signal_.get_executor(), [act = std::move(act), life = std::weak_ptr(life_)] {
      if (!life.expired()) act();
    });
  }
  void at_next_change(std::function<void()> act) {
    signal_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                       [act = std::move(act), life = std::weak_ptr(life_)](boost::system::error_code error) {
                         if (!error && !life.expired()) act();
                       });
  }

 private:
  zmq::socket_t socket_;
  boost::asio::posix::stream_descriptor signal_;
  std::shared_ptr<void> life_ = std::make_shared<bool>();
};

// Hands each message that arrives to a function.
class Listener : public WatchedSocket {
 public:
  Listener(boost::asio::io_context& loop, zmq::socket_t socket, std::function<void(Frames&)> handle)
      : WatchedSocket(loop, std::move(socket)), handle_(std::move(handle)) {
    soon([this] { listen(); });
  }

  void drain() {
    while (is_ready_for(ZMQ_POLLIN)) {
      Frames frames;
      if (zmq::recv_multipart(socket(), std::back_inserter(frames), zmq::recv_flags::dontwait)) handle_(frames);
    }
  }

 private:
  void listen() {
    drain();
    at_next_change([this] { listen(); });
  }

  std::function<void(Frames&)> handle_;
};

}  // namespace weft
