#include <absl/strings/str_split.h>
#include <sodium.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <csignal>
#include <thread>
#include <zmq_addon.hpp>

#include "common/error.h"
#include "common/transport/edge.h"
#include "common/transport/prompt_threads.h"
#include "common/transport/shared_memory.h"
#include "common/transport/sockets.h"

namespace weft {
namespace {

namespace asio = boost::asio;
using Frames = std::vector<zmq::message_t>;

// A route is this mark and the identity of a connection that came in.
constexpr char kRouteMark = '@';

// A port's address is "<ZeroMQ endpoint>#<shared memory beacon>#<port for unencrypted tensors>". The last two may be
// empty or absent.
struct Address {
  explicit Address(const std::string& text) {
    std::vector<std::string> parts = absl::StrSplit(text, '#');
    parts.resize(3);
    endpoint = parts[0];
    beacon = parts[1];
    if (!parts[2].empty()) plain_endpoint = endpoint.substr(0, endpoint.rfind(':') + 1) + parts[2];
  }

  std::string endpoint, beacon, plain_endpoint;
};

zmq::message_t lend(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  using Owner = std::shared_ptr<const void>;
  return {const_cast<std::byte*>(bytes.data()), bytes.size(),
          [](void* /*data*/, void* copy) { delete static_cast<Owner*>(copy); }, new Owner(owner)};
}

// A frame may lie at any offset in ZeroMQ's buffers. One that is aligned is used where it is.
Payload adopt(std::span<zmq::message_t> frames) {
  if (frames.empty()) return {};
  const bool usable = frames.size() == 1 && reinterpret_cast<uintptr_t>(frames[0].data()) % alignof(float) == 0;
  size_t bytes = 0;
  for (const zmq::message_t& frame : frames) bytes += frame.size();
  const auto whole =
      usable ? std::make_shared<zmq::message_t>(std::move(frames[0])) : std::make_shared<zmq::message_t>(bytes);
  auto* to = whole->data<std::byte>();
  for (size_t i = 0; !usable && i < frames.size(); ++i)
    to = std::copy_n(frames[i].data<std::byte>(), frames[i].size(), to);
  return {{whole->data<std::byte>(), bytes}, whole};
}

zmq::socket_t bound(zmq::socket_t socket, const std::string& endpoint) {
  try {
    socket.bind(endpoint);
  } catch (const zmq::error_t& error) {
    throw RunError("cannot listen on {}: {}", describe_address(endpoint), error.what());
  }
  return socket;
}

// A socket whose messages are handled on the event loop.
class Listener {
 public:
  Listener(asio::io_context& loop, zmq::socket_t socket, std::function<void(Frames&)> handle)
      : socket_(std::move(socket)), signal_(loop, socket_.get(zmq::sockopt::fd)), handle_(std::move(handle)) {
    asio::post(loop, [this, life = std::weak_ptr(life_)] {
      if (!life.expired()) listen();
    });
  }

  ~Listener() { signal_.release(); }

  zmq::socket_t& socket() { return socket_; }

  std::string port() const {
    const std::string endpoint = socket_.get(zmq::sockopt::last_endpoint);
    return endpoint.substr(endpoint.rfind(':') + 1);
  }

  // The descriptor signals only a change, so the socket must be emptied after every use, sending included.
  void drain() {
    while ((socket_.get(zmq::sockopt::events) & ZMQ_POLLIN) != 0) {
      Frames frames;
      if (zmq::recv_multipart(socket_, std::back_inserter(frames), zmq::recv_flags::dontwait)) handle_(frames);
    }
  }

 private:
  void listen() {
    drain();
    signal_.async_wait(asio::posix::descriptor_base::wait_read,
                       [this, life = std::weak_ptr(life_)](boost::system::error_code error) {
                         if (!error && !life.expired()) listen();
                       });
  }

  zmq::socket_t socket_;
  asio::posix::stream_descriptor signal_;
  std::function<void(Frames&)> handle_;
  // A handler may be queued already when this is destroyed.
  std::shared_ptr<void> life_ = std::make_shared<bool>();
};

// A DEALER that says when its connection breaks or is refused. ZeroMQ dials again by itself, but what was in flight is
// gone.
struct Outbox {
  Outbox(asio::io_context& loop, zmq::context_t& context, const std::function<void()>& on_break)
      : socket(make_socket(context, zmq::socket_type::dealer)) {
    const std::string name = fmt::format("inproc://monitor-{}", random_token());
    zmq::socket_t events = make_socket(context, zmq::socket_type::pair);
    zmq_socket_monitor(socket.handle(), name.c_str(), ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED);
    events.connect(name);
    monitor.emplace(loop, std::move(events), [on_break](Frames&) { on_break(); });
  }

  // The monitor would otherwise block ZeroMQ's thread on an event that nobody reads.
  ~Outbox() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

  zmq::socket_t socket;
  std::optional<Listener> monitor;
};

// Receives on one ROUTER, and sends on two DEALERs for each peer: one for tensors and one for the rest.
// ZeroMQ's sockets are not thread-safe, so only the port's own thread touches them.
class SocketPort final : public Port {
 public:
  SocketPort(const std::string& endpoint, std::optional<TcpSettings> tcp, Receiver receiver)
      : tcp_(std::move(tcp)), receiver_(std::move(receiver)), shared_(tcp_ ? tcp_->shared_folder : "") {
    // ZeroMQ starts its threads with the first socket.
    const PromptThreads prompt;
    zmq::socket_t router = make_socket(context_, zmq::socket_type::router);
    if (tcp_) {
      // Before anything listens: with no handler, CURVE admits anyone who knows the listener's public key.
      gatekeeper_.emplace(loop_, bound(make_socket(context_, zmq::socket_type::rep), "inproc://zeromq.zap.01"),
                          [this](Frames& request) { admit_or_refuse(request); });
      router.set(zmq::sockopt::zap_domain, "weft");
      router.set(zmq::sockopt::curve_server, true);
      router.set(zmq::sockopt::curve_secretkey, tcp_->secret.listener.secret_key);
    }
    inbox_.emplace(loop_, bound(std::move(router), endpoint), [this](Frames& frames) { receive(frames, false); });
    if (tcp_ && tcp_->plain_tensors) listen_for_plain_tensors();
    address_ = fmt::format("{}#{}#{}", tcp_ ? advertised_endpoint() : endpoint, shared_.beacon(),
                           plain_inbox_ ? plain_inbox_->port() : "");
    thread_ = std::jthread([this] {
      // A signal handled here would make a ZeroMQ call fail.
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      loop_.run();
    });
  }

  // It stops the loop from inside, so that what has been sent so far still goes.
  ~SocketPort() override {  // NOLINT(bugprone-exception-escape): only if memory has run out
    asio::post(loop_, [this] {
      // Time for a last word, such as a node's goodbye, to cross a network.
      constexpr int kLingerMilliseconds = 500;
      for (auto& [key, outbox] : outboxes_) outbox.socket.set(zmq::sockopt::linger, tcp_ ? kLingerMilliseconds : 0);
      loop_.stop();
    });
  }

  const std::string& address() const override { return address_; }

  void send(const std::string& address, const wire::Envelope& envelope, Payload payload) override {
    std::string header = envelope.SerializeAsString();
    // Stored weights pass only once, and slots for them would add up to the whole model.
    if (envelope.has_tensor() && envelope.tensor().traffic() != static_cast<uint32_t>(Traffic::kStoredWeight)) {
      if (const auto place = shared_.put(Address(address).beacon, envelope.tensor(), payload)) {
        wire::Envelope pointer = envelope;
        *pointer.mutable_shared() = *place;
        header = pointer.SerializeAsString();
        payload = {};
      }
    }
    asio::post(loop_, [this, address, header = std::move(header), payload = std::move(payload)] {
      address.starts_with(kRouteMark) ? answer(address, header) : dial_and_send(address, header, payload);
    });
  }

  void keep_only(const std::set<std::string>& addresses) override {
    shared_.clear();
    asio::post(loop_, [this, addresses] {
      std::erase_if(outboxes_, [&](const auto& outbox) { return !addresses.contains(outbox.first.first); });
    });
  }

 private:
  void listen_for_plain_tensors() {
    zmq::socket_t router = make_socket(context_, zmq::socket_type::router);
    router.set(zmq::sockopt::zap_domain, "weft");
    router.set(zmq::sockopt::plain_server, 1);
    plain_inbox_.emplace(loop_, bound(std::move(router), Endpoint{tcp_->listen.resolve(), 0}.address()),
                         [this](Frames& frames) { receive(frames, true); });
  }

  std::string advertised_endpoint() const {
    const Endpoint& told = tcp_->advertise;
    return fmt::format("tcp://{}:{}", told.host.empty() ? tcp_->listen.resolve() : told.host,
                       told.port == 0 ? inbox_->port() : std::to_string(told.port));
  }

  // ZeroMQ's authentication protocol: {version, id, domain, address, identity, mechanism, credentials...} is answered
  // by {version, id, status, reason, user, metadata}.
  void admit_or_refuse(const Frames& request) {
    const std::string& expected =
        request.at(5).to_string_view() == "CURVE" ? tcp_->secret.dialler.public_key : tcp_->secret.plain_password;
    const zmq::message_t& given = request.back();
    const bool admitted =
        given.size() == expected.size() && sodium_memcmp(given.data(), expected.data(), given.size()) == 0;
    const std::array<std::string_view, 6> reply{"1.0", request[1].to_string_view(), admitted ? "200" : "400", "", "",
                                                ""};
    for (size_t i = 0; i < reply.size(); ++i) {
      gatekeeper_->socket().send(zmq::buffer(reply[i]),
                                 i + 1 < reply.size() ? zmq::send_flags::sndmore : zmq::send_flags::none);
    }
  }

  // The frames are the connection's identity, the envelope, and any payload.
  void receive(Frames& frames, bool unencrypted) {
    wire::Envelope envelope;
    if (frames.size() < 2 || !envelope.ParseFromString(frames[1].to_string_view()) || envelope.has_broken()) return;
    if (unencrypted && (!envelope.has_tensor() || envelope.has_shared())) return;
    if (envelope.has_request()) envelope.mutable_request()->set_route(kRouteMark + frames[0].to_string());
    Payload payload = envelope.has_shared() ? shared_.get(envelope.shared()) : adopt(std::span(frames).subspan(2));
    receiver_(std::move(envelope), std::move(payload));
  }

  void answer(const std::string& route, const std::string& header) {
    inbox_->socket().send(zmq::buffer(std::string_view(route).substr(1)), zmq::send_flags::sndmore);
    inbox_->socket().send(zmq::buffer(header), zmq::send_flags::none);
    inbox_->drain();
  }

  void dial_and_send(const std::string& address, const std::string& header, const Payload& payload) {
    std::span<const std::byte> rest = payload.bytes;
    const std::pair key(address, !rest.empty());
    try {
      if (!outboxes_.contains(key)) dial(address, key.second);
    } catch (const zmq::error_t&) {
      // An address that cannot be dialled is a peer that is never heard from, which its heartbeat shows.
      outboxes_.erase(key);
      return;
    }
    zmq::socket_t& socket = outboxes_.at(key).socket;
    const auto flags = [&] {
      return rest.empty() ? zmq::send_flags::dontwait : zmq::send_flags::dontwait | zmq::send_flags::sndmore;
    };
    bool accepted = socket.send(zmq::buffer(header), flags()).has_value();
    while (accepted && !rest.empty()) {
      const auto frame = rest.first(std::min(rest.size(), kMaxFrameBytes));
      rest = rest.subspan(frame.size());
      accepted = socket.send(lend(frame, payload.owner), flags()).has_value();
    }
  }

  void dial(const std::string& text, bool for_tensors) {
    const Address address(text);
    wire::Envelope news;
    news.set_broken(text);
    zmq::socket_t& socket =
        outboxes_.try_emplace({text, for_tensors}, loop_, context_, [this, news] { receiver_(news, {}); })
            .first->second.socket;
    const bool plain = for_tensors && plain_inbox_ && !address.plain_endpoint.empty();
    if (plain) {
      socket.set(zmq::sockopt::plain_username, "weft");
      socket.set(zmq::sockopt::plain_password, tcp_->secret.plain_password);
    } else if (tcp_) {
      dial_with(tcp_->secret, socket);
    }
    socket.connect(plain ? address.plain_endpoint : address.endpoint);
  }

  const std::optional<TcpSettings> tcp_;
  const Receiver receiver_;
  std::string address_;
  SharedMemory shared_;
  zmq::context_t context_{/*io_threads=*/1, /*max_sockets=*/16384};
  asio::io_context loop_{1};
  std::optional<Listener> gatekeeper_, inbox_, plain_inbox_;
  // By address, and whether it is for tensors.
  std::map<std::pair<std::string, bool>, Outbox> outboxes_;
  std::jthread thread_;
};

class SocketNetwork final : public Network {
 public:
  SocketNetwork(std::string folder, std::optional<TcpSettings> tcp)
      : folder_(std::move(folder)), tcp_(std::move(tcp)) {}

  std::unique_ptr<Port> open(const std::string& name, Receiver receiver) override {
    const std::string endpoint = tcp_ ? Endpoint{tcp_->listen.resolve(), tcp_->listen.port}.address()
                                      : fmt::format("ipc://{}/{}", folder_, name);
    return std::make_unique<SocketPort>(endpoint, tcp_, std::move(receiver));
  }

 private:
  std::string folder_;
  std::optional<TcpSettings> tcp_;
};

}  // namespace

std::string describe_address(const std::string& address) {
  const std::string endpoint = Address(address).endpoint;
  const size_t scheme = endpoint.find("://");
  return scheme == std::string::npos ? endpoint : endpoint.substr(scheme + 3);
}

std::unique_ptr<Network> make_socket_network(const std::string& folder) {
  return std::make_unique<SocketNetwork>(folder, std::nullopt);
}

std::unique_ptr<Network> make_tcp_network(TcpSettings settings) {
  return std::make_unique<SocketNetwork>("", std::move(settings));
}

}  // namespace weft
