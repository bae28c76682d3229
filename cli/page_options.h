#pragma once

#include "server/dashboard.h"

namespace weft {

constexpr uint16_t kUsualPagePort = 8070;

// Where a coordinator serves its page.
struct PageOptions {
  // HOST:PORT, or "off". If empty, the usual port of the loopback address or, if that is taken, any.
  std::string listen;
  std::vector<std::string> names;
};

// Says where on standard error. Null if it is off.
std::unique_ptr<HttpServer> serve_page(const PageOptions& options, std::function<Overview()> overview);

}  // namespace weft
