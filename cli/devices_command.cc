#include "cli/devices_command.h"

#include "cli/json_output.h"
#include "common/device/cpu/cpu_device.h"
#include "common/device/cuda_backend.h"
#include "common/error.h"
#include "common/host.h"
#include "common/text.h"

namespace weft {

std::string list_devices(bool as_json) {
  std::string text =
      fmt::format("cpu     {}, {}, {}\n", count_of(usable_cores(), "core"), format_bytes(usable_memory()),
                  cpu_multiplies_bfloat16() ? "multiplies BF16" : "imitates BF16");
  nlohmann::ordered_json json;
  json["devices"].push_back({{"device", "cpu"}, {"cores", usable_cores()}, {"memory", usable_memory()}});
  const auto attempt = [&](const std::function<void()>& look) {
    try {
      look();
    } catch (const InputError& error) {
      json["problems"].push_back(error.what());
      text += fmt::format("Not usable: {}\n", error.what());
    }
  };
  attempt([&] {
    const CudaBackend& cuda = load_cuda();
    for (int index = 0, count = cuda.count(); index < count; ++index) {
      attempt([&] {
        const CardFacts card = cuda.inspect(index);
        const std::string name = fmt::format("cuda:{}", index);
        json["devices"].push_back({{"device", name},
                                   {"name", card.name},
                                   {"capability", card.capability},
                                   {"memory", card.memory},
                                   {"free_memory", card.free_memory}});
        text += fmt::format("{:7} {}, sm_{}, {} of {} free\n", name, card.name, card.capability,
                            format_bytes(card.free_memory), format_bytes(card.memory));
      });
    }
    json["libraries"] = cuda.versions();
    text += fmt::format("With {}\n", cuda.versions());
  });
  return as_json ? dump(json) + "\n" : text;
}

}  // namespace weft
