#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <map>
#include <thread>
#include <zmq_addon.hpp>

#include "common/error.h"
#include "common/transport/port.h"
#include "proto/wire.pb.h"

namespace weft {
namespace {

namespace asio = boost::asio;

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  // Credits bound the queues. A high-water mark counts messages, not bytes, and would block or drop.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  // The default would wait for ever to deliver to a dead peer.
  socket.set(zmq::sockopt::linger, 0);
  return socket;
}

zmq::message_t lend(Payload payload) {
  using Owner = std::shared_ptr<const void>;
  return {const_cast<std::byte*>(payload.bytes.data()), payload.bytes.size(),
          [](void* /*data*/, void* owner) { delete static_cast<Owner*>(owner); }, new Owner(std::move(payload.owner))};
}

Payload adopt(zmq::message_t frame) {
  // Small frames lie at any offset in ZeroMQ's read buffer. A copy is aligned.
  const bool aligned = reinterpret_cast<uintptr_t>(frame.data()) % alignof(float) == 0;
  const auto owner = aligned ? std::make_shared<zmq::message_t>(std::move(frame))
                             : std::make_shared<zmq::message_t>(frame.data(), frame.size());
  return {{owner->data<std::byte>(), owner->size()}, owner};
}

// Receives on one ROUTER, and sends on two DEALERs for each peer: one for tensors and one for the rest.
// ZeroMQ's sockets are not thread-safe, so only the port's own thread touches them.
class SocketPort final : public Port {
 public:
  SocketPort(std::string address, Receiver receiver) : address_(std::move(address)), receiver_(std::move(receiver)) {
    try {
      inbox_.bind(address_);
    } catch (const zmq::error_t& error) {
      throw RunError("cannot listen on {}: {}", address_, error.what());
    }
    inbox_signal_.assign(inbox_.get(zmq::sockopt::fd));
    asio::post(loop_, [this] { receive_all(); });
    thread_ = std::jthread([this] { loop_.run(); });
  }

  ~SocketPort() override {
    loop_.stop();
    thread_.join();
    inbox_signal_.release();
  }

  const std::string& address() const override { return address_; }

  void send(const std::string& address, const wire::Envelope& envelope, Payload payload) override {
    asio::post(loop_, [this, address, header = envelope.SerializeAsString(), payload = std::move(payload)]() mutable {
      const bool has_payload = !payload.bytes.empty();
      zmq::socket_t& socket = outbox(address, has_payload);
      socket.send(zmq::buffer(header), has_payload ? zmq::send_flags::sndmore : zmq::send_flags::none);
      if (has_payload) socket.send(lend(std::move(payload)), zmq::send_flags::none);
    });
  }

 private:
  zmq::socket_t& outbox(const std::string& address, bool for_tensors) {
    zmq::socket_t& socket = outboxes_[{address, for_tensors}];
    if (!socket) {
      socket = make_socket(context_, zmq::socket_type::dealer);
      socket.connect(address);
    }
    return socket;
  }

  // The descriptor signals only a change, so the socket must be emptied before waiting on it again.
  void receive_all() {
    while ((inbox_.get(zmq::sockopt::events) & ZMQ_POLLIN) != 0) {
      std::vector<zmq::message_t> frames;  // the sender's identity, the envelope and perhaps a payload
      if (!zmq::recv_multipart(inbox_, std::back_inserter(frames), zmq::recv_flags::dontwait)) break;
      wire::Envelope envelope;
      if (frames.size() < 2 || !envelope.ParseFromString(frames[1].to_string_view())) continue;
      receiver_(std::move(envelope), frames.size() > 2 ? adopt(std::move(frames[2])) : Payload{});
    }
    inbox_signal_.async_wait(asio::posix::descriptor_base::wait_read, [this](boost::system::error_code error) {
      if (!error) receive_all();
    });
  }

  std::string address_;
  Receiver receiver_;
  zmq::context_t context_;
  zmq::socket_t inbox_ = make_socket(context_, zmq::socket_type::router);
  std::map<std::pair<std::string, bool>, zmq::socket_t> outboxes_;
  asio::io_context loop_{1};
  asio::posix::stream_descriptor inbox_signal_{loop_};
  std::jthread thread_;
};

class SocketNetwork final : public Network {
 public:
  explicit SocketNetwork(std::string folder) : folder_(std::move(folder)) {}

  std::unique_ptr<Port> open(const std::string& name, Receiver receiver) override {
    return std::make_unique<SocketPort>(fmt::format("ipc://{}/{}", folder_, name), std::move(receiver));
  }

 private:
  std::string folder_;
};

}  // namespace

std::unique_ptr<Network> make_socket_network(const std::string& folder) {
  return std::make_unique<SocketNetwork>(folder);
}

}  // namespace weft
