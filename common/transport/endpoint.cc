#include "common/transport/endpoint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/udp.hpp>

#include "common/error.h"

namespace weft {

using boost::asio::ip::udp;

Endpoint Endpoint::parse(const std::string& text, const Endpoint& defaults) {
  const std::string trimmed(absl::StripAsciiWhitespace(text));
  const size_t colon = trimmed.find(':');
  const std::string host = colon == 0 || trimmed.empty() ? defaults.host : trimmed.substr(0, colon);
  uint32_t port = defaults.port;
  const auto in_host_name = [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_'; };
  if (host.empty() || !std::ranges::all_of(host, in_host_name) ||
      (colon != std::string::npos && !absl::SimpleAtoi(trimmed.substr(colon + 1), &port)) || port > UINT16_MAX) {
    throw InputError("{:?} is not HOST:PORT, with a host name or an IPv4 address, such as node1:{}", text, kUsualPort);
  }
  return {host, static_cast<uint16_t>(port)};
}

std::string Endpoint::resolve() const {
  boost::asio::io_context context;
  boost::system::error_code error;
  const auto found = udp::resolver(context).resolve(udp::v4(), host, "0", udp::resolver::numeric_service, error);
  if (error) throw RunError("cannot find the host {}: {}", host, error.message());
  return found.begin()->endpoint().address().to_string();
}

std::string Endpoint::local_address_towards() const {
  boost::asio::io_context context;
  udp::socket socket(context);
  socket.connect({boost::asio::ip::make_address(resolve()), port});
  return socket.local_endpoint().address().to_string();
}

}  // namespace weft
