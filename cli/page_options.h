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

// `command` is a CLI::App, whose header takes long to compile.
void add_page_options(auto& command, PageOptions& options) {
  const std::string usual = options.listen.empty() ? "127.0.0.1:" + std::to_string(kUsualPagePort) : options.listen;
  command
      .add_option("--http", options.listen,
                  "Serves the live page and /metrics here, with no secret; or off. Default: " + usual)
      ->type_name("HOST:PORT");
  command.add_option("--http-name", options.names, "A name with a dot by which the page may be asked for; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
}

// Says where on standard error. Null if it is off.
std::unique_ptr<HttpServer> serve_page(const PageOptions& options, std::function<Overview()> overview);

}  // namespace weft
