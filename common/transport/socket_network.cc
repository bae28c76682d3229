#include <absl/strings/str_split.h>
#include <sodium.h>

#include <csignal>
#include <thread>

#include "common/error.h"
#include "common/transport/edge.h"
#include "common/transport/outbox.h"
#include "common/transport/prompt_threads.h"
#include "common/transport/shared_memory.h"
#include "common/transport/tensor_key.h"

namespace weft {
namespace {

namespace asio = boost::asio;

// A route is this mark and the identity of a connection that came in.
constexpr char kRouteMark = '@';

// A sealed tensor is a copy, so only this many wait for the wire to one peer.
constexpr int kMostSealedAhead = 8;

// A port's address is "<ZeroMQ endpoint>#<shared memory beacon>#<tensor port>#<its salt>#<plain, if it takes tensors
// unsealed>". All but the first may be empty or absent.
struct Address {
  explicit Address(const std::string& text) {
    std::vector<std::string> parts = absl::StrSplit(text, '#');
    parts.resize(5);
    endpoint = parts[0];
    beacon = parts[1];
    if (!parts[2].empty()) tensor_endpoint = endpoint.substr(0, endpoint.rfind(':') + 1) + parts[2];
    salt = parts[3];
    takes_plain = !parts[4].empty();
  }

  std::string endpoint, beacon, tensor_endpoint, salt;
  bool takes_plain;
};

// The envelope, the seal, which is empty without a key, and the tensor in as many frames as it needs.
Frames frames_of(const std::string& envelope, Payload payload, const std::optional<TensorKey>& key) {
  Frames frames;
  frames.emplace_back(envelope);
  if (payload.bytes.empty()) return frames;
  frames.emplace_back();
  if (key) {
    const auto sealed = std::make_shared<zmq::message_t>(payload.bytes.size());
    const TensorKey::Seal seal = key->seal(envelope, payload.bytes, sealed->data<std::byte>());
    frames.back().rebuild(&seal, sizeof(seal));
    payload = {{sealed->data<std::byte>(), sealed->size()}, sealed};
  }
  using Owner = decltype(payload.owner);
  for (size_t at = 0; at < payload.bytes.size(); at += kMaxFrameBytes) {
    frames.emplace_back(
        const_cast<std::byte*>(&payload.bytes[at]), std::min(payload.bytes.size() - at, kMaxFrameBytes),
        [](void* /*data*/, void* copy) { delete static_cast<Owner*>(copy); }, new Owner(payload.owner));
  }
  return frames;
}

// A frame may lie at any offset in ZeroMQ's buffers. One that is aligned is used where it is.
std::shared_ptr<zmq::message_t> joined(std::span<zmq::message_t> frames) {
  if (frames.size() == 1 && reinterpret_cast<uintptr_t>(frames[0].data()) % alignof(float) == 0)
    return std::make_shared<zmq::message_t>(std::move(frames[0]));
  size_t bytes = 0;
  for (const zmq::message_t& frame : frames) bytes += frame.size();
  auto whole = std::make_shared<zmq::message_t>(bytes);
  auto* to = whole->data<std::byte>();
  for (const zmq::message_t& frame : frames) to = std::copy_n(frame.data<std::byte>(), frame.size(), to);
  return whole;
}

// Of a message as a ROUTER gives it.
Payload tensor_in(Frames& frames) {
  constexpr size_t kFramesBefore = 3;
  if (frames.size() <= kFramesBefore) return {};
  const std::shared_ptr<zmq::message_t> whole = joined(std::span(frames).subspan(kFramesBefore));
  return {{whole->data<std::byte>(), whole->size()}, whole};
}

bool is_same_secret(const zmq::message_t& given, const std::string& expected) {
  return given.size() == expected.size() && sodium_memcmp(given.data(), expected.data(), given.size()) == 0;
}

zmq::socket_t bound(zmq::socket_t socket, const std::string& endpoint) {
  try {
    socket.bind(endpoint);
  } catch (const zmq::error_t& error) {
    throw RunError("cannot listen on {}: {}", describe_address(endpoint), error.what());
  }
  return socket;
}

// Receives on a ROUTER, and sends on two DEALERs for each peer: one for tensors and one for the rest. Over TCP, sealed
// tensors have a second ROUTER, without CURVE.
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
    inbox_.emplace(loop_, bound(std::move(router), endpoint), [this](Frames& frames) { receive(frames); });
    address_ = fmt::format("{}#{}", tcp_ ? advertised_endpoint() : endpoint, shared_.beacon());
    if (tcp_ && tcp_->has_tensor_port) listen_for_tensors();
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
      for (auto& [name, line] : lines_) line.outbox->socket().set(zmq::sockopt::linger, tcp_ ? kLingerMilliseconds : 0);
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
      std::erase_if(lines_, [&](const auto& line) { return !addresses.contains(line.first.first); });
    });
  }

 private:
  struct Line {
    std::optional<Outbox> outbox;
    // If what it carries must be sealed.
    std::optional<TensorKey> key;
  };
  // An address, and whether it is for tensors.
  using LineName = std::pair<std::string, bool>;

  void listen_for_tensors() {
    const std::string salt = TensorKey::new_salt();
    key_.emplace(tcp_->secret, salt);
    zmq::socket_t router = make_socket(context_, zmq::socket_type::router);
    router.set(zmq::sockopt::zap_domain, "weft");
    router.set(zmq::sockopt::plain_server, 1);
    tensor_inbox_.emplace(loop_, bound(std::move(router), Endpoint{tcp_->listen.resolve(), 0}.address()),
                          [this](Frames& frames) {
                            if (!receive_tensor(frames)) report_break(address_);
                          });
    address_ += fmt::format("#{}#{}#{}", tensor_inbox_->port(), salt, tcp_->plain_tensors ? "plain" : "");
  }

  std::string advertised_endpoint() const {
    const Endpoint& told = tcp_->advertise;
    return fmt::format("tcp://{}:{}", told.host.empty() ? tcp_->listen.resolve() : told.host,
                       told.port == 0 ? inbox_->port() : std::to_string(told.port));
  }

  // ZeroMQ's authentication protocol: {version, id, domain, address, identity, mechanism, credentials...} is answered
  // by {version, id, status, reason, user, metadata}.
  void admit_or_refuse(const Frames& request) {
    // A password can be read off the wire, so each name admits only once.
    const bool admitted = request.at(5).to_string_view() == "CURVE"
                              ? is_same_secret(request.back(), tcp_->secret.dialler.public_key)
                              : is_same_secret(request.back(), key_->password_for(request.at(6).to_string_view())) &&
                                    used_names_.insert(request[6].to_string()).second;
    const std::array<std::string_view, 6> reply{"1.0", request[1].to_string_view(), admitted ? "200" : "400", "", "",
                                                ""};
    for (size_t i = 0; i < reply.size(); ++i) {
      gatekeeper_->socket().send(zmq::buffer(reply[i]),
                                 i + 1 < reply.size() ? zmq::send_flags::sndmore : zmq::send_flags::none);
    }
  }

  // The frames are the connection's identity, and those of frames_of.
  void receive(Frames& frames) {
    wire::Envelope envelope;
    if (frames.size() < 2 || !envelope.ParseFromString(frames[1].to_string_view()) || envelope.has_broken()) return;
    if (envelope.has_request()) envelope.mutable_request()->set_route(kRouteMark + frames[0].to_string());
    Payload payload = envelope.has_shared() ? shared_.get(envelope.shared()) : tensor_in(frames);
    receiver_(std::move(envelope), std::move(payload));
  }

  // Returns false for anything but a tensor as its sender sealed it.
  bool receive_tensor(Frames& frames) {
    Payload payload = tensor_in(frames);
    wire::Envelope envelope;
    if (payload.bytes.empty() || !unseal(frames[1], frames[2], payload) ||
        !envelope.ParseFromString(frames[1].to_string_view()) || !envelope.has_tensor() || envelope.has_shared())
      return false;
    receiver_(std::move(envelope), std::move(payload));
    return true;
  }

  void report_break(const std::string& address) {
    wire::Envelope news;
    news.set_broken(address);
    receiver_(std::move(news), {});
  }

  bool unseal(const zmq::message_t& envelope, const zmq::message_t& seal, const Payload& payload) const {
    if (seal.size() != sizeof(TensorKey::Seal)) return seal.empty() && tcp_->plain_tensors;
    return key_->open(envelope.to_string_view(), *seal.data<TensorKey::Seal>(),
                      {const_cast<std::byte*>(payload.bytes.data()), payload.bytes.size()});
  }

  void answer(const std::string& route, const std::string& header) {
    inbox_->socket().send(zmq::buffer(std::string_view(route).substr(1)), zmq::send_flags::sndmore);
    inbox_->socket().send(zmq::buffer(header), zmq::send_flags::none);
    inbox_->drain();
  }

  void dial_and_send(const std::string& address, const std::string& header, const Payload& payload) {
    const LineName name(address, !payload.bytes.empty());
    try {
      if (!lines_.contains(name)) dial(name);
    } catch (const zmq::error_t&) {
      // An address that cannot be dialled is a peer that is never heard from, which its heartbeat shows.
      lines_.erase(name);
      return;
    }
    Line& line = lines_.at(name);
    line.outbox->send([header, payload, &line] { return frames_of(header, payload, line.key); });
  }

  void dial(const LineName& name) {
    const Address address(name.first);
    const bool to_tensor_port = name.second && tcp_ && !address.tensor_endpoint.empty();
    Line& line = lines_[name];
    zmq::socket_t socket = make_socket(context_, zmq::socket_type::dealer);
    if (to_tensor_port) {
      const TensorKey key(tcp_->secret, address.salt);
      const std::string user = TensorKey::new_salt();
      socket.set(zmq::sockopt::plain_username, user);
      socket.set(zmq::sockopt::plain_password, key.password_for(user));
      socket.set(zmq::sockopt::sndhwm, kMostSealedAhead);
      if (!tcp_->plain_tensors || !address.takes_plain) line.key = key;
    } else if (tcp_) {
      dial_with(tcp_->secret, socket);
    }
    line.outbox.emplace(loop_, context_, std::move(socket), [this, name, to_tensor_port] {
      asio::post(loop_, [this, name, to_tensor_port] {
        // Its password is spent.
        if (to_tensor_port) lines_.erase(name);
        report_break(name.first);
      });
    });
    line.outbox->socket().connect(to_tensor_port ? address.tensor_endpoint : address.endpoint);
  }

  const std::optional<TcpSettings> tcp_;
  const Receiver receiver_;
  std::string address_;
  SharedMemory shared_;
  zmq::context_t context_{/*io_threads=*/1, /*max_sockets=*/16384};
  asio::io_context loop_{1};
  std::optional<Listener> gatekeeper_, inbox_, tensor_inbox_;
  std::optional<TensorKey> key_;
  std::set<std::string> used_names_;
  std::map<LineName, Line> lines_;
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
