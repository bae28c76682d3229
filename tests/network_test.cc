// What really crosses a TCP connection, seen from a relay on loopback.
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <boost/asio.hpp>
#include <list>
#include <thread>

#include "common/error.h"
#include "common/transport/inbox.h"
#include "common/transport/port.h"
#include "common/transport/sockets.h"
#include "common/transport/tensor_key.h"
#include "proto/wire.pb.h"
#include "tests/support/training.h"

namespace weft::test {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using testing::HasSubstr;

// Passes connections on to a port, and keeps the bytes.
class Relay {
 public:
  // It changes the byte at `spoilt`, if given.
  explicit Relay(const std::string& port, std::optional<size_t> spoilt = {})
      : target_(asio::ip::address_v4::loopback(), std::stoi(port)), spoilt_(spoilt) {
    accept();
    thread_ = std::jthread([this] { loop_.run(); });
  }
  ~Relay() { loop_.stop(); }

  std::string port() const { return std::to_string(acceptor_.local_endpoint().port()); }
  std::string seen() {
    const std::scoped_lock lock(mutex_);
    return seen_;
  }

 private:
  void accept() {
    acceptor_.async_accept([this](boost::system::error_code, tcp::socket socket) {
      tcp::socket& near = sockets_.emplace_back(std::move(socket));
      tcp::socket& far = sockets_.emplace_back(loop_);
      far.connect(target_);
      pass(near, far);
      pass(far, near);
      accept();
    });
  }

  void pass(tcp::socket& from, tcp::socket& to) {
    const auto buffer = std::make_shared<std::array<char, 65536>>();
    from.async_read_some(asio::buffer(*buffer),
                         [this, &from, &to, buffer](boost::system::error_code error, size_t size) {
                           if (error) return;
                           const std::scoped_lock lock(mutex_);
                           if (spoilt_ && *spoilt_ - seen_.size() < size) (*buffer)[*spoilt_ - seen_.size()] ^= 1;
                           seen_.append(buffer->data(), size);
                           asio::write(to, asio::buffer(*buffer, size), error);
                           pass(from, to);
                         });
  }

  asio::io_context loop_;
  tcp::endpoint target_;
  std::optional<size_t> spoilt_;
  tcp::acceptor acceptor_{loop_, {asio::ip::address_v4::loopback(), 0}};
  std::list<tcp::socket> sockets_;
  std::mutex mutex_;
  std::string seen_;
  std::jthread thread_;
};

void ignore(const wire::Envelope& /*envelope*/, const Payload& /*payload*/) {}

class Wire : public testing::Test {
 protected:
  Wire() { write_new_secret(scratch / "secret"); }

  // Sends the tensor to a port whose beacon is replaced by `beacon`, if given, and returns what the relays saw.
  std::string send(bool sender_plain, bool receiver_plain, const std::optional<std::string>& beacon) {
    Inbox<Payload> arrivals;
    const auto receiver = open(secret(), receiver_plain,
                               [&](const wire::Envelope&, Payload payload) { arrivals.push(std::move(payload)); });
    const auto sender = open(secret(), sender_plain, ignore);
    std::vector<std::string> parts = parts_of(*receiver);
    Relay secure(parts[0].substr(parts[0].rfind(':') + 1));
    Relay second(has_tensor_port ? parts[kTensorPort] : "0");
    parts[0] = "tcp://127.0.0.1:" + secure.port();
    parts[kBeacon] = beacon.value_or(parts[kBeacon]);
    if (has_tensor_port) parts[kTensorPort] = second.port();
    send_tensor(*sender, absl::StrJoin(parts, "#"));
    EXPECT_TRUE(std::ranges::equal(arrivals.pop().bytes, std::as_bytes(std::span(tensor))));
    return has_tensor_port && beacon ? second.seen() : secure.seen();
  }

  void send_tensor(Port& sender, const std::string& address, int number = 0) const {
    wire::Envelope envelope;
    envelope.mutable_tensor()->set_index(number);
    sender.send(address, envelope, {std::as_bytes(std::span(tensor)), nullptr});
  }

  static constexpr int kBeacon = 1, kTensorPort = 2, kSalt = 3;
  static std::vector<std::string> parts_of(const Port& port) { return absl::StrSplit(port.address(), '#'); }

  // As another host would reach its tensor port, through the relay.
  static std::string address_through(const Relay& relay, const Port& port) {
    std::vector<std::string> parts = parts_of(port);
    parts[kBeacon] = "";
    parts[kTensorPort] = relay.port();
    return absl::StrJoin(parts, "#");
  }

  Secret secret() const { return Secret::read(scratch / "secret"); }
  std::unique_ptr<Port> open(Secret keys, bool plain, Receiver receiver) const {
    return make_tcp_network({std::move(keys), {"127.0.0.1"}, {}, plain, shared_folder, has_tensor_port})
        ->open("", std::move(receiver));
  }

  bool has_tensor_port = true;
  Scratch scratch;
  std::filesystem::path shared_folder;
  const std::string mark = std::string(64, 'w');
  std::string tensor = std::string(100'000, 'w');
};

TEST_F(Wire, TensorsAreEncryptedUnlessBothEndsSayOtherwise) {
  for (const auto& [sender_plain, receiver_plain] : {std::pair(false, false), {true, false}, {false, true}}) {
    const std::string seen = send(sender_plain, receiver_plain, "");
    EXPECT_GT(seen.size(), tensor.size());
    EXPECT_EQ(seen.find(mark), std::string::npos);
  }
  EXPECT_NE(send(true, true, "").find(mark), std::string::npos);
}

TEST_F(Wire, ANodeWithOnePortTakesItsTensorsThereEncrypted) {
  has_tensor_port = false;
  const std::string seen = send(true, false, "");
  EXPECT_GT(seen.size(), tensor.size());
  EXPECT_EQ(seen.find(mark), std::string::npos);
}

TEST_F(Wire, MoreTensorsThanAreSealedAheadArriveInOrderAndNeverLookAlike) {
  Inbox<int> numbers;
  const auto receiver = open(secret(), false, [&](const wire::Envelope& envelope, const Payload& payload) {
    EXPECT_TRUE(std::ranges::equal(payload.bytes, std::as_bytes(std::span(tensor))));
    numbers.push(envelope.tensor().index());
  });
  Relay relay(parts_of(*receiver)[kTensorPort]);
  const auto sender = open(secret(), false, ignore);
  constexpr int kCount = 200;
  for (int number = 0; number < kCount; ++number) send_tensor(*sender, address_through(relay, *receiver), number);
  for (int number = 0; number < kCount; ++number) ASSERT_EQ(numbers.pop(), number);
  const std::string seen = relay.seen();
  EXPECT_EQ(seen.find(seen.substr(seen.size() - 32)), seen.size() - 32);
}

TEST_F(Wire, ATensorThatIsChangedOnTheWayIsReportedLost) {
  Inbox<wire::Envelope> news;
  const auto receiver =
      open(secret(), false, [&](wire::Envelope envelope, const Payload&) { news.push(std::move(envelope)); });
  Relay relay(parts_of(*receiver)[kTensorPort], tensor.size() / 2);
  const auto sender = open(secret(), false, ignore);
  send_tensor(*sender, address_through(relay, *receiver));
  EXPECT_EQ(news.pop().broken(), receiver->address());
}

TEST_F(Wire, ASealHoldsOnlyForItsEnvelopeSaltAndSecret) {
  write_new_secret(scratch / "other");
  const auto opens = [&](const TensorKey& key, std::string_view envelope) {
    std::vector<std::byte> bytes(mark.size());
    return key.open(envelope, TensorKey(secret(), "salt").seal("step 1", std::as_bytes(std::span(mark)), bytes.data()),
                    bytes);
  };
  EXPECT_TRUE(opens({secret(), "salt"}, "step 1"));
  EXPECT_FALSE(opens({secret(), "salt"}, "step 2"));
  EXPECT_FALSE(opens({secret(), "pepper"}, "step 1"));
  EXPECT_FALSE(opens({Secret::read(scratch / "other"), "salt"}, "step 1"));
}

TEST_F(Wire, TensorsGoThroughSharedMemoryOnlyIfThereIsAny) {
  EXPECT_LT(send(false, false, std::nullopt).size(), 2000);
  // Another host's beacon names no segment here, or one with another token.
  const auto neighbour = open(secret(), false, ignore);
  const std::string own = parts_of(*neighbour)[kBeacon];
  for (const std::string& beacon : {std::string("2000000000.1"), own.substr(0, own.find('.')) + ".1"}) {
    EXPECT_GT(send(false, false, beacon).size(), tensor.size());
  }
}

TEST_F(Wire, ASharedFolderCarriesTensorsAndKeepsOnlyLivePortsFiles) {
  shared_folder = scratch / "shared";
  std::filesystem::create_directory(shared_folder);
  scratch.write("shared/1.weft-segment", "left by a killed process");
  scratch.write("shared/notes.txt", "someone else's");
  EXPECT_LT(send(false, false, std::nullopt).size(), 2000);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(shared_folder), {}), 1);
  EXPECT_TRUE(std::filesystem::exists(shared_folder / "notes.txt"));
}

TEST_F(Wire, ATensorLargerThanAFrameArrivesWhole) {
  tensor.resize(kMaxFrameBytes + 1000, 'x');
  EXPECT_GT(send(false, false, "").size(), tensor.size());
}

TEST_F(Wire, TheTensorPortNeedsTheSecretAndTakesEachPasswordOnceAndNothingUnsealed) {
  Inbox<wire::Envelope> news;
  const auto receiver =
      open(secret(), false, [&](wire::Envelope envelope, const Payload&) { news.push(std::move(envelope)); });
  zmq::context_t context;
  // Returns whether it was admitted.
  const auto send_unsealed = [&](const std::string& password) {
    Relay relay(parts_of(*receiver)[kTensorPort]);
    zmq::socket_t socket = make_socket(context, zmq::socket_type::dealer);
    socket.set(zmq::sockopt::plain_username, "name");
    socket.set(zmq::sockopt::plain_password, password);
    socket.connect("tcp://127.0.0.1:" + relay.port());
    wire::Envelope envelope;
    envelope.mutable_tensor();
    for (const std::string& frame : {envelope.SerializeAsString(), std::string()})
      socket.send(zmq::buffer(frame), zmq::send_flags::sndmore);
    socket.send(zmq::buffer(mark));
    const auto has_passed = [&](const std::string& text) { return relay.seen().contains(text); };
    // The end of an ERROR command with the status 400. libzmq 4.3.5 garbles its first letter.
    EXPECT_TRUE(eventually([&] { return has_passed(mark) || has_passed("RROR\003400"); }));
    return has_passed(mark);
  };
  const std::string salt = parts_of(*receiver)[kSalt];
  write_new_secret(scratch / "other");
  EXPECT_FALSE(send_unsealed(TensorKey(Secret::read(scratch / "other"), salt).password_for("name")));
  const std::string password = TensorKey(secret(), salt).password_for("name");
  ASSERT_TRUE(send_unsealed(password));
  EXPECT_EQ(news.pop().broken(), receiver->address());
  EXPECT_FALSE(send_unsealed(password));
}

TEST(Endpoints, AreReadAsPeopleTypeThem) {
  const Endpoint usual{"here", 7070};
  EXPECT_EQ(Endpoint::parse("node-1.lab:81", usual).text(), "node-1.lab:81");
  EXPECT_EQ(Endpoint::parse(" node1\n", usual).text(), "node1:7070");
  EXPECT_EQ(Endpoint::parse(":81", usual).text(), "here:81");
  for (const char* wrong : {"node1:", "node1:65536", "node1:-1", "tcp://node1:81", "[::1]:81", "a b"}) {
    EXPECT_THAT([&] { Endpoint::parse(wrong, usual); }, testing::ThrowsMessage<InputError>(HasSubstr("HOST:PORT")))
        << wrong;
  }
}

}  // namespace
}  // namespace weft::test
