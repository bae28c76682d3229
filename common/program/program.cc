#include "common/program/program.h"

#include <chrono>
#include <unordered_map>
#include <unordered_set>

#include "common/device/cpu/cpu_device.h"
#include "common/program/optimise.h"

namespace weft {
namespace {

using Action = std::function<void(int64_t step)>;

bool is_read_in_place(const Transfer& transfer, const Device& device) {
  return transfer.kind == Transfer::Kind::kBorrow && device.shares_host_memory() && !transfer.narrow;
}

std::vector<Arena::Lifetime> lifetimes_in(Script& script, const Device& device) {
  std::vector<Arena::Lifetime> lifetimes;
  std::unordered_map<const Storage*, size_t> index_of;
  std::unordered_set<const Storage*> borrowed;
  for (size_t at = 0; at < script.size(); ++at) {
    const auto* transfer = std::get_if<Transfer>(&script[at]);
    if (transfer != nullptr && is_read_in_place(*transfer, device)) {
      borrowed.insert(transfer->tensor.storage().get());
    }
    const Operands operands = operands_of(script[at]);
    for (const auto& tensors : {operands.reads, operands.writes}) {
      for (const Tensor* tensor : tensors) {
        const auto& storage = tensor->storage();
        if (!storage->temporary || borrowed.contains(storage.get())) continue;
        const auto [entry, is_new] = index_of.try_emplace(storage.get(), lifetimes.size());
        if (is_new) lifetimes.push_back({storage, at, at});
        lifetimes[entry->second].last = at;
      }
    }
  }
  return lifetimes;
}

Action compile_send(const Transfer& transfer, Machine& machine) {
  Channels::Outlet& outlet = machine.channels().outlet(transfer.edge);
  return [&machine, &outlet, transfer](int64_t step) {
    machine.channels().send(outlet, step + (transfer.for_next_step ? 1 : 0),
                            transfer.narrow ? machine.narrow_payload_of(transfer.tensor, transfer.edge)
                                            : machine.payload_of(transfer.tensor, transfer.edge));
  };
}

Action compile_arrival(const Transfer& transfer, Machine& machine) {
  using enum Transfer::Kind;
  Channels::Inlet& inlet = machine.channels().inlet(transfer.edge);
  const size_t bytes = transfer.bytes_on_wire();
  return [&machine, &inlet, transfer, bytes](int64_t step) {
    if (transfer.kind == kRefresh && inlet.released_step == step) return;
    const std::byte* arrived = machine.channels().receive(inlet, step, bytes);
    if (is_read_in_place(transfer, machine.device())) {
      transfer.tensor.storage()->address = const_cast<std::byte*>(arrived);
      return;
    }
    transfer.narrow ? machine.widen(transfer.tensor, arrived) : machine.device().upload(transfer.tensor, arrived);
    if (transfer.kind == kBorrow) return;
    machine.device().synchronize();
    machine.channels().release(inlet);
  };
}

Action compile_transfer(const Transfer& transfer, Machine& machine) {
  Channels& channels = machine.channels();
  switch (transfer.kind) {
    case Transfer::Kind::kSend:
      return compile_send(transfer, machine);
    case Transfer::Kind::kReclaim:
      return [&channels, &outlet = channels.outlet(transfer.edge)](int64_t) { channels.reclaim(outlet); };
    case Transfer::Kind::kRelease:
      return [&machine, &inlet = channels.inlet(transfer.edge)](int64_t) {
        machine.device().synchronize();
        machine.channels().release(inlet);
      };
    default:
      return compile_arrival(transfer, machine);
  }
}

// Gives each ticket host memory, which is free again once the tensor has come back.
class Cloakroom {
 public:
  explicit Cloakroom(Device& device) : device_(device) {}

  Action compile(const Stash& stash) {
    const size_t bytes = stash.tensor.bytes();
    if (stash.restores) {
      const Memory& place = free_.emplace(bytes, taken_.at(stash.ticket))->second;
      return [&device = device_, stash, place](int64_t) { device.upload(stash.tensor, place.get()); };
    }
    const auto spare = free_.extract(bytes);
    const Memory& place = taken_[stash.ticket] = spare ? spare.mapped() : device_.allocate_staging(bytes);
    return [&device = device_, stash, place](int64_t) { device.download(place.get(), stash.tensor); };
  }

 private:
  Device& device_;
  std::map<int, Memory> taken_;
  std::multimap<size_t, Memory> free_;
};

}  // namespace

const Memory& Machine::at_least(Buffer& buffer, size_t bytes) {
  if (bytes > buffer.bytes) buffer = {device_->allocate_staging(bytes), bytes};
  return buffer.memory;
}

Payload Machine::narrow_payload_of(const Tensor& tensor, const Edge& edge) {
  const auto* numbers = tensor.data();
  if (!device_->shares_host_memory()) {
    auto* copy = reinterpret_cast<float*>(at_least(wide_, tensor.bytes()).get());
    device_->download(copy, tensor);
    numbers = copy;
  }
  device_->synchronize();
  const Memory& memory = at_least(staging_[edge], tensor.bytes() / 2);
  cpu::to_bfloat16({numbers, static_cast<size_t>(tensor.count())}, memory.get());
  return {{memory.get(), tensor.bytes() / 2}, memory};
}

void Machine::widen(const Tensor& tensor, const std::byte* narrow) {
  const auto count = static_cast<size_t>(tensor.count());
  if (device_->shares_host_memory()) {
    device_->synchronize();
    return cpu::from_bfloat16(narrow, {tensor.data(), count});
  }
  auto* copy = reinterpret_cast<float*>(at_least(wide_, tensor.bytes()).get());
  cpu::from_bfloat16(narrow, {copy, count});
  device_->upload(tensor, copy);
  device_->synchronize();
}

Payload Machine::payload_of(const Tensor& tensor, const Edge& edge) {
  if (device_->shares_host_memory()) {
    device_->synchronize();
    const Memory& lender = tensor.storage()->lender;
    return {{tensor.data<std::byte>(), tensor.bytes()}, lender ? lender : arena_.memory()};
  }
  const Memory& memory = at_least(staging_[edge], tensor.bytes());
  device_->download(memory.get(), tensor);
  device_->synchronize();
  return {{memory.get(), tensor.bytes()}, memory};
}

Program::Program(Script script, Machine& machine, Cache cache) {
  optimise(script, machine.device(), cache);
  Cloakroom cloakroom(machine.device());
  std::vector<Arena::Lifetime> lifetimes = lifetimes_in(script, machine.device());
  Mark mark;
  for (size_t at = 0; at < script.size(); ++at) {
    if (const auto* next = std::get_if<Mark>(&script[at])) {
      mark = *next;
      continue;
    }
    const auto* update = operation_as<op::Update>(script[at]);
    labels_.push_back({mark, update != nullptr && !update->rows.ids});
    if (const auto* transfer = std::get_if<Transfer>(&script[at])) {
      actions_.push_back(compile_transfer(*transfer, machine));
      continue;
    }
    if (const auto* stash = std::get_if<Stash>(&script[at])) {
      actions_.push_back(cloakroom.compile(*stash));
      continue;
    }
    Kernel kernel = machine.device().compile(std::get<Operation>(script[at]));
    const auto scratch = std::make_shared<Storage>(Storage{.bytes = kernel.scratch_bytes});
    if (scratch->bytes > 0) lifetimes.push_back({scratch, at, at});
    actions_.emplace_back([launch = std::move(kernel.launch), scratch](int64_t) { launch(scratch->address); });
  }
  machine.arena().share(std::move(lifetimes));
}

std::vector<double> Program::time(int64_t step, Device& device) const {
  std::vector<double> seconds(actions_.size());
  auto last = std::chrono::steady_clock::now();
  for (size_t i = 0; i < actions_.size(); ++i) {
    actions_[i](step);
    device.synchronize();
    const auto now = std::chrono::steady_clock::now();
    seconds[i] = std::chrono::duration<double>(now - std::exchange(last, now)).count();
  }
  return seconds;
}

void lay_out(Script script, const Device& device, Arena& arena, Cache cache) {
  optimise(script, device, cache);
  arena.share(lifetimes_in(script, device));
}

}  // namespace weft
