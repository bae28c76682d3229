#include "cli/page_options.h"

#include "common/error.h"
#include "common/log.h"

namespace weft {

std::unique_ptr<HttpServer> serve_page(const PageOptions& options, std::function<Overview()> overview) {
  if (options.listen == "off") return nullptr;
  // A number alone would be taken for a host.
  const bool is_port = !options.listen.empty() && options.listen.find_first_not_of("0123456789") == std::string::npos;
  const Endpoint listen = Endpoint::parse((is_port ? ":" : "") + options.listen, {"127.0.0.1", kUsualPagePort});
  auto server = std::make_unique<HttpServer>(
      HttpSettings{listen, options.listen.empty(), options.names},
      [overview = std::move(overview)](std::string_view target) { return show_dashboard(overview(), target); });
  log_to_standard_error(fmt::format("serving the page at http://{}/", server->endpoint().text()));
  return server;
}

}  // namespace weft
