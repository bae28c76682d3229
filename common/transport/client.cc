#include "common/transport/client.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <cstring>
#include <zmq_addon.hpp>

#include "common/clock.h"
#include "common/error.h"
#include "common/transport/sockets.h"
#include "proto/wire.pb.h"

namespace weft {
namespace {

namespace asio = boost::asio;
Clock::time_point after(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Whether what listens there opens with ZeroMQ's signature.
bool greets_as_zeromq(const Endpoint& endpoint) {
  asio::io_context loop;
  asio::ip::tcp::socket socket(loop);
  std::array<uint8_t, 10> signature{};
  socket.async_connect({asio::ip::make_address(endpoint.resolve()), endpoint.port},
                       [&](boost::system::error_code error) {
                         if (!error)
                           asio::async_read(socket, asio::buffer(signature), [](boost::system::error_code, size_t) {});
                       });
  loop.run_for(std::chrono::seconds(1));
  return signature.front() == 0xFF && signature.back() == 0x7F;
}

}  // namespace

struct Client::Connection {
  Connection(const Endpoint& coordinator, const Secret& secret) {
    constexpr const char* kMonitor = "inproc://monitor";
    zmq_socket_monitor(
        socket.handle(), kMonitor,
        ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
    broken_handshakes.connect(kMonitor);
    dial_with(secret, socket);
    socket.connect(coordinator.address());
  }

  // The monitor would otherwise block ZeroMQ's thread on an event that nobody reads.
  ~Connection() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

  zmq::context_t context;
  zmq::socket_t socket = make_socket(context, zmq::socket_type::dealer);
  zmq::socket_t broken_handshakes = make_socket(context, zmq::socket_type::pair);
};

Client::Client(Endpoint coordinator, Secret secret, uint32_t protocol)
    : coordinator_(std::move(coordinator)), secret_(std::move(secret)), protocol_(protocol) {}

Client::~Client() = default;

std::optional<wire::Reply> Client::try_ask(wire::Request request, double seconds) {
  if (!connection_) connection_ = std::make_unique<Connection>(coordinator_, secret_);
  wire::Envelope envelope;
  envelope.set_protocol(protocol_);
  request.set_serial(++serial_);
  *envelope.mutable_request() = std::move(request);
  connection_->socket.send(zmq::buffer(envelope.SerializeAsString()), zmq::send_flags::dontwait);

  std::array<zmq::pollitem_t, 2> sources{
      {{connection_->socket.handle(), 0, ZMQ_POLLIN, 0}, {connection_->broken_handshakes.handle(), 0, ZMQ_POLLIN, 0}}};
  for (const auto deadline = after(seconds); Clock::now() < deadline;) {
    // The C call, because a signal should only cut the wait short.
    zmq_poll(sources.data(), sources.size(),
             std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count() + 1);
    std::vector<zmq::message_t> frames;
    if (zmq::recv_multipart(connection_->broken_handshakes, std::back_inserter(frames), zmq::recv_flags::dontwait)) {
      explain_broken_handshake();
    }
    zmq::message_t frame;
    if (!connection_->socket.recv(frame, zmq::recv_flags::dontwait)) continue;
    was_listening_ = false;
    if (!envelope.ParseFromString(frame.to_string_view()) || envelope.reply().serial() != serial_) continue;
    if (envelope.reply().has_failure()) throw_failure(envelope.reply().failure());
    return std::move(*envelope.mutable_reply());
  }
  // The connection may be dead without knowing it, and still holds the request.
  connection_.reset();
  return std::nullopt;
}

wire::Reply Client::ask(const wire::Request& request, double seconds) {
  const auto deadline = after(seconds);
  // Each try is longer than the last, in case the link is slow and not the coordinator away.
  for (double patience = 4; Clock::now() < deadline; patience *= 2) {
    const double left = in_seconds(deadline - Clock::now());
    if (auto reply = try_ask(request, std::min(patience, left))) return std::move(*reply);
  }
  throw RunError("no coordinator answered at {} ({}) within {} s", coordinator_.text(), coordinator_.resolve(),
                 seconds);
}

// A listener that cannot decrypt the handshake just hangs up, but so does a proxy with nothing behind it. Only a
// handshake that breaks while ZeroMQ is known to be there shows that the secrets differ.
void Client::explain_broken_handshake() {
  const bool is_listening = greets_as_zeromq(coordinator_);
  if (std::exchange(was_listening_, is_listening) && is_listening) {
    throw InputError("{} refused the connection: its cluster secret is not the one in {}", coordinator_.text(),
                     secret_.source);
  }
}

wire::Failure to_failure(const std::exception& error) {
  wire::Failure failure;
  failure.set_message(error.what());
  failure.set_bad_input(dynamic_cast<const InputError*>(&error) != nullptr);
  if (const auto* lost = dynamic_cast<const LinkError*>(&error)) {
    failure.set_lost(true);
    if (const std::optional<int> suspect = lost->suspect()) failure.set_suspect(*suspect);
  }
  return failure;
}

void throw_failure(const wire::Failure& failure) {
  if (failure.bad_input()) throw InputError("{}", failure.message());
  if (failure.lost())
    throw LinkError(failure.message(), failure.has_suspect() ? std::optional(failure.suspect()) : std::nullopt);
  throw RunError("{}", failure.message());
}

}  // namespace weft
