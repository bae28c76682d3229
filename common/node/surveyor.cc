#include "common/node/surveyor.h"

#include <cstring>
#include <ctime>
#include <thread>

#include "common/clock.h"
#include "common/plan_queries.h"

namespace weft {
namespace {

// Well over the 2 MB that a link may let through at once before its rate binds.
constexpr int kLanes = 5;
constexpr size_t kLaneBytes = size_t{1} << 19;
constexpr int kPings = 16;
constexpr size_t kPingBytes = 1024;
constexpr int kBursts = 2;

class Surveyor final : public Role {
 public:
  Surveyor(const wire::Assignment& assignment, Channels& channels, const Duties& duties)
      : assignment_(assignment), channels_(channels), duties_(duties) {
    for (const int shift : assignment.probe().shifts()) {
      for (int lane = 0; lane < kLanes; ++lane) {
        channels.outlet({Traffic::kProbe, lane, peer(shift)});
        channels.inlet({Traffic::kProbe, lane, peer(-shift)});
      }
    }
  }

  void start(const wire::Start& /*start*/) override {
    wire::Envelope report;
    plan::Survey::Node& findings = *report.mutable_report()->mutable_findings();
    for (const int shift : assignment_.probe().shifts()) (*findings.mutable_links())[peer(shift)] = measure_link(shift);
    if (assignment_.probe().times_layers() && duties_.time_layers)
      *findings.mutable_pace() = duties_.time_layers(assignment_, channels_);
    channels_.tell(coordinator_number(assignment_.plan()), report);
  }

  void obey(const wire::Order& /*order*/) override {}

 private:
  struct Cost {
    double seconds, work;
  };

  int peer(int shift) const {
    const int nodes = assignment_.plan().nodes_size();
    return ((assignment_.node() + shift) % nodes + nodes) % nodes;
  }

  plan::Link measure_link(int shift) {
    // The first makes the connection, takes the page faults, uses up any burst, and brings the nodes into step.
    exchange(shift, kLanes, kLaneBytes);
    const Cost bulk = exchange(shift, kLanes, kLaneBytes);
    std::array<Cost, kPings> pings{};
    for (Cost& ping : pings) {
      // Between a step's messages, computing pushes their code and data out of the caches.
      for (size_t at = 0; at < ballast_.size(); at += 64) ++ballast_[at];
      ping = exchange(shift, 1, kPingBytes);
    }
    std::ranges::sort(pings, {}, &Cost::seconds);
    // A step waits for the slower end of each exchange.
    const Cost ping = pings[kPings * 3 / 4];
    // A tensor goes one way and its credit the other, and each node does the work of both ends.
    plan::Link link;
    link.set_bytes_per_second(kLanes * kLaneBytes / bulk.seconds);
    link.set_latency(ping.seconds / 2);
    link.set_work_per_byte(bulk.work / (2 * kLanes * kLaneBytes));
    link.set_work_per_message(ping.work / 2);
    std::array<double, kBursts> bursts{};
    for (double& seconds : bursts) {
      // As long as the link takes to earn a lane's bytes.
      std::this_thread::sleep_for(std::chrono::duration<double>(bulk.seconds / kLanes));
      seconds = exchange(shift, 1, kLaneBytes).seconds - ping.seconds;
    }
    link.set_burst_bytes(
        std::clamp(kLaneBytes - std::ranges::min(bursts) * link.bytes_per_second(), 0.0, 1.0 * kLaneBytes));
    return link;
  }

  Cost exchange(int shift, int lanes, size_t bytes) {
    const auto start = Clock::now();
    const std::clock_t work_before = std::clock();
    const auto outlet = [&](int lane) -> Channels::Outlet& {
      return channels_.outlet({Traffic::kProbe, lane, peer(shift)});
    };
    for (int lane = 0; lane < lanes; ++lane) channels_.send(outlet(lane), 0, {std::span(*sent_).first(bytes), sent_});
    for (int lane = 0; lane < lanes; ++lane) {
      Channels::Inlet& inlet = channels_.inlet({Traffic::kProbe, lane, peer(-shift)});
      std::memcpy(received_.data(), channels_.receive(inlet, 0, bytes), bytes);
      channels_.release(inlet);
    }
    for (int lane = 0; lane < lanes; ++lane) channels_.reclaim(outlet(lane));
    const double seconds = seconds_since(start);
    // The process's clock also counts other nodes that are its threads.
    return {seconds, std::min(seconds, static_cast<double>(std::clock() - work_before) / CLOCKS_PER_SEC)};
  }

  const wire::Assignment& assignment_;
  Channels& channels_;
  const Duties& duties_;
  std::shared_ptr<std::vector<std::byte>> sent_ = std::make_shared<std::vector<std::byte>>(kLaneBytes);
  std::vector<std::byte> received_ = *sent_;
  std::vector<uint8_t> ballast_ = std::vector<uint8_t>(size_t{2} << 20);
};

}  // namespace

std::unique_ptr<Role> make_surveyor(const wire::Assignment& assignment, Channels& channels, const Duties& duties) {
  return std::make_unique<Surveyor>(assignment, channels, duties);
}

}  // namespace weft
