#include "common/program/program.h"

#include <unordered_map>
#include <unordered_set>

#include "common/clock.h"
#include "common/program/optimise.h"
#include "proto/wire.pb.h"

namespace weft {
namespace {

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

// A kernel that is given memory which an earlier one has just used cannot run beside it. So on a card memory rests for
// some instructions, and a small temporary's for longer.
void add_rests(std::vector<Arena::Lifetime>& lifetimes) {
  constexpr size_t kMostInstructions = 48;
  constexpr size_t kMostRestingBytes = size_t{512} << 20;
  for (Arena::Lifetime& life : lifetimes)
    life.last += std::min(kMostInstructions, kMostRestingBytes / (life.storage->bytes + 1));
}

Launch launch_of(Operation& operation, Kernel kernel, const Tensor& scratch) {
  // Shared between a call and its bundle.
  const auto shared = std::make_shared<const Kernel>(std::move(kernel));
  Launch launch{[shared, scratch] { shared->launch(scratch.data<std::byte>()); }, {}, {scratch}};
  const Operands operands = operands_of(operation);
  for (const Tensor* tensor : operands.reads) launch.reads.push_back(*tensor);
  for (const Tensor* tensor : operands.writes) launch.writes.push_back(*tensor);
  return launch;
}

Label label_of(const Transfer& transfer, const Mark& mark) {
  using enum Transfer::Kind;
  if (transfer.kind == kSend) return {Use::kSending, "send", mark};
  if (transfer.kind == kRelease) return {Use::kSending, "release", mark};
  if (transfer.kind == kReclaim) return {Use::kWaiting, "wait for a receiver", mark};
  if (transfer.edge.traffic == Traffic::kWeight) return {Use::kWaiting, "receive weights", mark};
  return {Use::kWaiting, transfer.edge.traffic == Traffic::kWeightGradient ? "receive gradients" : "receive", mark};
}

Label label_of(const Collective& collective, const Mark& mark) {
  if (collective.kind == Collective::Kind::kAwait) return {Use::kWaiting, "wait for other GPUs", mark};
  return {Use::kSending, collective.kind == Collective::Kind::kReduce ? "reduce" : "broadcast", mark};
}

Label label_of(const Operation& operation, const Mark& mark) {
  // An update by row costs what the batch does, and not what the weights do.
  const auto* update = std::get_if<op::Update>(&operation);
  return {update != nullptr && !update->rows.ids ? Use::kUpdating : Use::kComputing, name_of(operation), mark};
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

void Machine::start(const wire::Start& start) {
  if (start.traces()) timesheet_.begin_trace();
  courier_.join_teams();
}

void Machine::report_time(int coordinator) {
  wire::Envelope envelope;
  timesheet_.hand_in(*envelope.mutable_time_use());
  channels_.tell(coordinator, envelope);
}

Program::Program(Script script, Machine& machine, Cache cache) : machine_(&machine) {
  optimise(script, machine.device(), cache);
  Cloakroom cloakroom(machine.device());
  std::vector<Arena::Lifetime> lifetimes = lifetimes_in(script, machine.device());
  Mark mark;
  for (size_t at = 0; at < script.size(); ++at) {
    if (const auto* next = std::get_if<Mark>(&script[at])) {
      mark = *next;
    } else if (const auto* transfer = std::get_if<Transfer>(&script[at])) {
      calls_.push_back({label_of(*transfer, mark), machine.courier().compile(*transfer)});
    } else if (const auto* collective = std::get_if<Collective>(&script[at])) {
      calls_.push_back({label_of(*collective, mark), machine.courier().compile(*collective)});
    } else if (const auto* stash = std::get_if<Stash>(&script[at])) {
      calls_.push_back({{Use::kComputing, "stash", mark}, cloakroom.compile(*stash)});
    } else {
      auto& operation = std::get<Operation>(script[at]);
      Kernel kernel = machine.device().compile(operation);
      const Tensor scratch({ceil_div(static_cast<int64_t>(kernel.scratch_bytes), sizeof(float))});
      if (scratch.bytes() > 0) lifetimes.push_back({scratch.storage(), at, at});
      const Launch launch = launch_of(operation, std::move(kernel), scratch);
      calls_.push_back({label_of(operation, mark), [run = launch.run](int64_t) { run(); }, launch});
    }
  }
  if (machine.device().is_card()) add_rests(lifetimes);
  machine.arena().share(std::move(lifetimes));
  bundle_calls();
}

void Program::bundle_calls() {
  // Launches on a device with a queue take the host no time that could be told apart by use.
  const bool by_use = machine_->device().shares_host_memory();
  for (auto first = calls_.begin(), end = first; first != calls_.end(); first = end) {
    if (!first->launch) {
      bundles_.push_back(*end++);
      continue;
    }
    std::vector<Launch> launches;
    for (; end != calls_.end() && end->launch && (!by_use || end->label.use == first->label.use); ++end)
      launches.push_back(*end->launch);
    bundles_.push_back({first->label, [run = machine_->device().bundle(std::move(launches))](int64_t) { run(); }});
  }
}

void Program::run(int64_t step) const {
  Timesheet& timesheet = machine_->timesheet();
  const bool tracing = timesheet.is_tracing();
  for (const Call& call : tracing ? calls_ : bundles_) {
    timesheet.record(call.label, step, [&] {
      call.action(step);
      if (tracing && call.launch) machine_->device().synchronize();
    });
  }
  if (!machine_->device().shares_host_memory())
    timesheet.record({Use::kComputing, "download"}, step, [&] { machine_->courier().flush(); });
}

std::vector<double> Program::time(int64_t step) const {
  std::vector<double> seconds(calls_.size());
  auto last = Clock::now();
  for (size_t i = 0; i < calls_.size(); ++i) {
    calls_[i].action(step);
    machine_->device().synchronize();
    const auto now = Clock::now();
    seconds[i] = in_seconds(now - std::exchange(last, now));
  }
  return seconds;
}

void lay_out(Script script, const Device& device, Arena& arena, Cache cache) {
  optimise(script, device, cache);
  arena.share(lifetimes_in(script, device));
}

}  // namespace weft
