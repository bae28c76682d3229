#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/transport/endpoint.h"

namespace weft {

struct HttpSettings {
  Endpoint listen;
  // If the port is taken, any free one will do.
  bool may_move = false;
  // Names with a dot by which it may be asked, beside the one that it listens on.
  std::vector<std::string> names;
};

struct HttpResponse {
  unsigned status = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
};

// Answers GET and HEAD, on a thread of its own. It bounds the size of requests, their time and their number.
class HttpServer {
 public:
  // From a path with its query.
  using Handler = std::function<HttpResponse(std::string_view target)>;

  // Throws an InputError if it cannot listen.
  HttpServer(const HttpSettings& settings, Handler handler);
  ~HttpServer();

  const Endpoint& endpoint() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace weft
