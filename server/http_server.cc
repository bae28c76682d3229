#include "server/http_server.h"

#include <absl/strings/match.h>
#include <fcntl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <thread>

#include "common/error.h"

namespace weft {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Browsers send the cookies of every other program on the same host.
constexpr uint32_t kMostHeaderBytes = 32768;
constexpr size_t kMostConnections = 32;
constexpr std::chrono::seconds kTimeToAsk{5}, kTimeToListen{30};
constexpr std::chrono::milliseconds kPauseAfterError{100};

// Another site's page could read this one by pointing its own name at this address. It can only have a name with a dot.
bool is_welcome(std::string_view host, const HttpSettings& settings) {
  if (host.starts_with('[')) return true;
  const std::string name(host.substr(0, host.find(':')));
  const auto is_name = [&](const std::string& known) { return absl::EqualsIgnoreCase(known, name); };
  error_code no_address;
  asio::ip::make_address_v4(name, no_address);
  return !no_address || !name.contains('.') || is_name(settings.listen.host) ||
         std::ranges::any_of(settings.names, is_name);
}

// One request and its answer.
struct Connection {
  explicit Connection(tcp::socket accepted) : socket(std::move(accepted)), deadline(socket.get_executor()) {
    parser.header_limit(kMostHeaderBytes);
  }

  tcp::socket socket;
  asio::steady_timer deadline;
  boost::beast::flat_buffer buffer;
  http::request_parser<http::empty_body> parser;
  http::response<http::string_body> response;
};

}  // namespace

class HttpServer::Loop {
 public:
  Loop(HttpSettings settings, Handler handler) : settings_(std::move(settings)), handler_(std::move(handler)) {
    error_code error = listen(settings_.listen.port);
    if (error && settings_.may_move) error = listen(0);
    if (error) throw InputError("cannot serve the page on {}: {}", settings_.listen.text(), error.message());
    settings_.listen.port = acceptor_.local_endpoint().port();
    accept();
    thread_ = std::jthread([this] { context_.run(); });
  }

  ~Loop() { context_.stop(); }

  const Endpoint& endpoint() const { return settings_.listen; }

 private:
  using Handle = std::shared_ptr<Connection>;

  error_code listen(uint16_t port) {
    const tcp::endpoint endpoint(asio::ip::make_address(settings_.listen.resolve()), port);
    try {
      acceptor_ = tcp::acceptor(context_, endpoint);
    } catch (const boost::system::system_error& failure) {
      return failure.code();
    }
    // Child processes must not keep the port.
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    return {};
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error) {
        pause_.expires_after(kPauseAfterError);
        return pause_.async_wait([this](error_code) { accept(); });
      }
      fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
      // The oldest gives way, so that idle connections cannot shut others out.
      if (connections_.size() == kMostConnections) close(Handle(connections_.front()));
      read(connections_.emplace_back(std::make_shared<Connection>(std::move(socket))));
      accept();
    });
  }

  void read(const Handle& connection) {
    allow(connection, kTimeToAsk);
    http::async_read_header(connection->socket, connection->buffer, connection->parser,
                            [this, connection](error_code error, size_t) {
                              if (!connection->socket.is_open()) return;
                              write(connection, answer(error, connection->parser));
                            });
  }

  HttpResponse answer(error_code error, const http::request_parser<http::empty_body>& parser) const {
    if (error == http::error::header_limit) return {.status = 431, .body = "The request is too long.\n"};
    if (error ? error == http::error::body_limit : !parser.is_done())
      return {.status = 413, .body = "A request may have no body.\n"};
    if (error) return {.status = 400, .body = "This is no HTTP request.\n"};
    const auto& request = parser.get();
    if (request.method() != http::verb::get && request.method() != http::verb::head)
      return {.status = 405, .body = "This page only shows things.\n"};
    if (!is_welcome(request[http::field::host], settings_))
      return {.status = 403, .body = "Ask by address, or start Weft with --http-name and this name.\n"};
    try {
      return handler_(request.target());
    } catch (const std::exception& failure) {
      return {.status = 500, .body = failure.what()};
    }
  }

  void write(const Handle& connection, HttpResponse answer) {
    auto& response = connection->response;
    response.result(answer.status);
    response.keep_alive(false);
    response.set(http::field::content_type, answer.type);
    response.set(http::field::allow, "GET, HEAD");
    response.set(http::field::cache_control, "no-store");
    response.set("X-Content-Type-Options", "nosniff");
    response.set("Content-Security-Policy", "frame-ancestors 'none'");
    response.set("Cross-Origin-Resource-Policy", "same-origin");
    response.content_length(answer.body.size());
    if (connection->parser.get().method() != http::verb::head) response.body() = std::move(answer.body);
    allow(connection, kTimeToListen);
    http::async_write(connection->socket, response, [this, connection](error_code, size_t) { close(connection); });
  }

  void allow(const Handle& connection, std::chrono::seconds time) {
    connection->deadline.expires_after(time);
    connection->deadline.async_wait([this, connection](error_code cancelled) {
      if (!cancelled) close(connection);
    });
  }

  void close(const Handle& connection) {
    error_code gone;
    std::ignore = connection->socket.shutdown(tcp::socket::shutdown_send, gone);
    std::ignore = connection->socket.close(gone);
    connection->deadline.cancel();
    connections_.remove(connection);
  }

  HttpSettings settings_;
  const Handler handler_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  // Oldest first.
  std::list<Handle> connections_;
  // Last, because it uses the members above.
  std::jthread thread_;
};

HttpServer::HttpServer(const HttpSettings& settings, Handler handler)
    : loop_(std::make_unique<Loop>(settings, std::move(handler))) {}

HttpServer::~HttpServer() = default;

const Endpoint& HttpServer::endpoint() const { return loop_->endpoint(); }

}  // namespace weft
