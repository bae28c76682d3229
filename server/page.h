#pragma once

#include <filesystem>

#include "server/status_json.h"

namespace weft {

// The one page, from server/page/, with its data inside: a Report's "run" and, if it is served, the "cluster" and the
// number of the "job".
std::string write_page(const Json& data);
// The "run" of a saved page, or null if there is none that this release can show.
Json read_run_from_page(const std::filesystem::path& path);

}  // namespace weft
