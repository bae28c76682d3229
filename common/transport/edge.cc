#include "common/transport/edge.h"

#include <fmt/format.h>

namespace weft {

std::string describe_cargo(const Edge& edge) {
  constexpr std::array<const char*, kTrafficKinds> kNames{
      "the tensor on bridge",      "the gradient on bridge",      "the gradient of chunk",
      "the weights of chunk",      "the stored weights of chunk", "the statistics of exchange",
      "the gradient norm of part", "the turn of server",          "probe",
      "the collective of team"};
  return fmt::format("{} {}", kNames.at(static_cast<size_t>(edge.traffic)), edge.index);
}

}  // namespace weft
