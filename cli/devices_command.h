#pragma once

#include <string>

namespace weft {

// `weft devices`: what --device can name on this host, or why CUDA cannot be used.
std::string list_devices(bool as_json);

}  // namespace weft
