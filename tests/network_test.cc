// What really crosses a TCP connection, seen from a relay on loopback.
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <boost/asio.hpp>
#include <list>
#include <thread>

#include "common/error.h"
#include "common/transport/inbox.h"
#include "common/transport/port.h"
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
  explicit Relay(const std::string& port) : target_(asio::ip::address_v4::loopback(), std::stoi(port)) {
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
                           seen_.append(buffer->data(), size);
                           asio::write(to, asio::buffer(*buffer, size), error);
                           pass(from, to);
                         });
  }

  asio::io_context loop_;
  tcp::endpoint target_;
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
    const std::vector<std::string> parts = absl::StrSplit(receiver->address(), '#');
    Relay secure(parts[0].substr(parts[0].rfind(':') + 1));
    Relay plain(receiver_plain ? parts[2] : "0");
    wire::Envelope envelope;
    envelope.mutable_tensor();
    sender->send(fmt::format("tcp://127.0.0.1:{}#{}#{}", secure.port(), beacon.value_or(parts[1]),
                             receiver_plain ? plain.port() : ""),
                 envelope, {std::as_bytes(std::span(tensor)), nullptr});
    EXPECT_TRUE(std::ranges::equal(arrivals.pop().bytes, std::as_bytes(std::span(tensor))));
    return secure.seen() + plain.seen();
  }

  Secret secret() const { return Secret::read(scratch / "secret"); }
  std::unique_ptr<Port> open(Secret keys, bool plain, Receiver receiver) const {
    return make_tcp_network({std::move(keys), {"127.0.0.1"}, {}, plain, shared_folder})->open("", std::move(receiver));
  }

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

TEST_F(Wire, TensorsGoThroughSharedMemoryOnlyIfThereIsAny) {
  EXPECT_LT(send(false, false, std::nullopt).size(), 2000);
  // Another host's beacon names no segment here, or one with another token.
  const auto neighbour = open(secret(), false, ignore);
  const std::string own = std::vector<std::string>(absl::StrSplit(neighbour->address(), '#'))[1];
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

TEST_F(Wire, TheUnencryptedSocketStillNeedsTheSecret) {
  Inbox<int> senders;
  const auto receiver =
      open(secret(), true, [&](const wire::Envelope& envelope, const Payload&) { senders.push(envelope.from()); });
  const std::vector<std::string> parts = absl::StrSplit(receiver->address(), '#');
  Relay relay(parts[2]);
  const auto send_from = [&](Port& port, int from) {
    wire::Envelope envelope;
    envelope.set_from(from);
    envelope.mutable_tensor();
    port.send(fmt::format("{}##{}", parts[0], relay.port()), envelope, {std::as_bytes(std::span(mark)), nullptr});
  };
  Secret guessed = secret();
  guessed.plain_password[0] ^= 1;
  const auto stranger = open(guessed, true, ignore);
  send_from(*stranger, 1);
  // The end of an ERROR command with the status 400. libzmq 4.3.5 garbles its first letter.
  ASSERT_TRUE(eventually([&] { return relay.seen().find("RROR\003400") != std::string::npos; }))
      << testing::PrintToString(relay.seen());
  const auto member = open(secret(), true, ignore);
  send_from(*member, 2);
  EXPECT_EQ(senders.pop(), 2);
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
