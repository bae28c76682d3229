#include "common/program/courier.h"

#include <cstring>

#include "common/device/cpu/cpu_device.h"

namespace weft {
namespace {

// A member that dies ends a collective's wait through its heartbeat, like any other. This many timeouts are for a
// fabric that fails between members who live, and so must outlast the slowest step.
constexpr double kTimeoutsForATeam = 60;

}  // namespace

bool is_read_in_place(const Transfer& transfer, const Device& device) {
  return transfer.kind == Transfer::Kind::kBorrow && device.shares_host_memory() && !transfer.narrow;
}

Action Courier::compile(const Transfer& transfer) {
  switch (transfer.kind) {
    case Transfer::Kind::kSend:
      return compile_send(transfer);
    case Transfer::Kind::kReclaim:
      return compile_reclaim(transfer);
    case Transfer::Kind::kRelease:
      return [this, &inlet = channels_.inlet(transfer.edge)](int64_t) {
        if (device_.shares_host_memory()) device_.synchronize();
        channels_.release(inlet);
      };
    default:
      return compile_arrival(transfer);
  }
}

Courier::Berth& Courier::fit(Berth& berth, size_t bytes, bool narrow) {
  if (bytes > berth.bytes) berth = {bytes};
  if (!berth.dock && !device_.shares_host_memory()) berth.dock = device_.open_dock(berth.bytes);
  if (!berth.narrow && narrow) berth.narrow = device_.allocate_staging(berth.bytes / 2);
  return berth;
}

Payload Courier::payload_in(const Berth& berth, const Tensor& tensor, bool narrow) {
  berth.dock ? berth.dock->wait() : device_.synchronize();
  const std::byte* bytes = berth.dock ? berth.dock->memory().get() : tensor.data<std::byte>();
  if (narrow) {
    cpu::to_bfloat16({reinterpret_cast<const float*>(bytes), static_cast<size_t>(tensor.count())}, berth.narrow.get());
    return {{berth.narrow.get(), tensor.bytes() / 2}, berth.narrow};
  }
  if (berth.dock) return {{bytes, tensor.bytes()}, berth.dock->memory()};
  const Memory& lender = tensor.storage()->lender;
  return {{bytes, tensor.bytes()}, lender ? lender : arena_.memory()};
}

Payload Courier::payload_of(const Tensor& tensor) {
  if (fit(spare_, tensor.bytes(), false).dock) spare_.dock->download(tensor);
  return payload_in(spare_, tensor, false);
}

Action Courier::compile_send(const Transfer& transfer) {
  Berth& berth = fit(outgoing_[transfer.edge], transfer.tensor.bytes(), transfer.narrow);
  return [this, transfer, &outlet = channels_.outlet(transfer.edge), &berth](int64_t step) {
    departures_.push_back({&transfer, &outlet, &berth, step + (transfer.for_next_step ? 1 : 0)});
    berth.dock ? berth.dock->download(transfer.tensor) : flush();
  };
}

void Courier::flush() {
  for (const auto& [transfer, outlet, berth, step] : departures_) {
    channels_.send(*outlet, step, payload_in(*berth, transfer->tensor, transfer->narrow));
  }
  departures_.clear();
}

Action Courier::compile_reclaim(const Transfer& transfer) {
  return [this, &outlet = channels_.outlet(transfer.edge)](int64_t) {
    if (!std::ranges::contains(departures_, &outlet, &Departure::outlet) && channels_.is_reclaimed(outlet)) return;
    flush();
    channels_.reclaim(outlet);
  };
}

Action Courier::compile_arrival(const Transfer& transfer) {
  const Berth& berth = fit(incoming_[transfer.edge], transfer.tensor.bytes(), false);
  return [this, transfer, &inlet = channels_.inlet(transfer.edge), &berth](int64_t step) {
    if (transfer.kind == Transfer::Kind::kRefresh && inlet.released_step == step) return;
    flush();
    const Tensor& tensor = transfer.tensor;
    const std::byte* arrived = channels_.receive(inlet, step, transfer.bytes_on_wire());
    if (is_read_in_place(transfer, device_)) {
      tensor.storage()->address = const_cast<std::byte*>(arrived);
      return;
    }
    berth.dock ? berth.dock->wait() : device_.synchronize();
    std::byte* place = berth.dock ? berth.dock->memory().get() : tensor.data<std::byte>();
    if (transfer.narrow) {
      cpu::from_bfloat16(arrived, {reinterpret_cast<float*>(place), static_cast<size_t>(tensor.count())});
    } else {
      std::memcpy(place, arrived, tensor.bytes());
    }
    if (berth.dock) berth.dock->upload(tensor);
    if (transfer.kind != Transfer::Kind::kBorrow) channels_.release(inlet);
  };
}

Action Courier::compile(const Collective& collective) {
  if (!collective.members.empty()) teams_[collective.members] = collective.rank;
  for (const int member : collective.members) {
    if (member == collective.members[collective.rank]) continue;
    channels_.inlet({Traffic::kTeam, 0, member});
    channels_.outlet({Traffic::kTeam, 0, member});
  }
  return [this, collective](int64_t) {
    flush();
    device_.start(collective);
  };
}

void Courier::join_teams() {
  const auto watch = [this](double seconds) {
    channels_.throw_if_aborted();
    if (seconds > kTimeoutsForATeam * channels_.timeout_seconds())
      throw LinkError(fmt::format("its GPU waited {:.0f} s for the others in NCCL", seconds));
  };
  // Every node goes through its teams in the same order.
  for (const auto& [members, rank] : teams_)
    device_.join({members, rank, std::bind_front(&Courier::share_among, this, members, rank), watch});
}

void Courier::share_among(const std::vector<int>& members, int rank, std::span<std::byte> bytes) {
  if (rank > 0) {
    Channels::Inlet& inlet = channels_.inlet({Traffic::kTeam, 0, members[0]});
    std::memcpy(bytes.data(), channels_.receive(inlet, 0, bytes.size()), bytes.size());
    return channels_.release(inlet);
  }
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  for (const int member : std::span(members).subspan(1)) {
    Channels::Outlet& outlet = channels_.outlet({Traffic::kTeam, 0, member});
    channels_.reclaim(outlet);
    channels_.send(outlet, 0, {*copy, copy});
  }
}

}  // namespace weft
