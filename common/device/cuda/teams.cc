#include "common/device/cuda/teams.h"

#include <absl/cleanup/cleanup.h>
#include <nccl.h>

#include <thread>
#include <utility>

#include "common/clock.h"
#include "common/error.h"

namespace weft::cuda {
namespace {

// For what it has sent to reach the others, at a job's end.
constexpr double kSecondsToFinish = 5;

void check(ncclResult_t status, const Location& where = Location::current()) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string problem = fmt::format("{}: {}", ncclGetErrorString(status), ncclGetLastError(nullptr));
  if (status == ncclRemoteError || status == ncclSystemError) throw LinkError("NCCL lost another GPU: " + problem);
  fail("NCCL", problem, where);
}

}  // namespace

Teams::~Teams() {
  try {
    watch_ = [](double seconds) {
      if (seconds > kSecondsToFinish) throw LinkError("NCCL does not finish");
    };
    for (const auto& [members, communicator] : communicators_) check(ncclCommFinalize(communicator));
    wait_until([this] { return is_settled(); });
    for (const auto& [members, communicator] : communicators_) ncclCommDestroy(communicator);
  } catch (const std::exception&) {
    abort();
  }
}

void Teams::join(const TeamSettings& team) {
  absl::Cleanup on_failure = [this] { abort(); };
  watch_ = team.watch;
  ncclUniqueId id{};
  if (team.rank == 0) check(ncclGetUniqueId(&id));
  team.share(std::as_writable_bytes(std::span(&id, 1)));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  check(ncclCommInitRankConfig(&communicators_[team.members], static_cast<int>(team.members.size()), id, team.rank,
                               &config));
  wait_until([this] { return is_settled(); });
  std::move(on_failure).Cancel();
}

void Teams::start(const Collective& collective) {
  absl::Cleanup on_failure = [this] { abort(); };
  if (collective.kind != Collective::Kind::kAwait) {
    launch(collective);
  } else {
    wait_until([this] {
      const cudaError_t status = cudaStreamQuery(stream_.get());
      if (status != cudaErrorNotReady) cuda::check(status);
      return is_settled() && status == cudaSuccess;
    });
  }
  std::move(on_failure).Cancel();
}

void Teams::launch(const Collective& collective) {
  ncclComm_t communicator = communicators_.at(collective.members);
  follow(stream_.get(), compute_, event_);
  check(ncclGroupStart());
  ncclResult_t first_failure = ncclSuccess;
  for (const auto& [tensor, root] : collective.parts) {
    float* numbers = tensor.data();
    const ncclResult_t status =
        collective.kind == Collective::Kind::kReduce
            ? ncclReduce(numbers, numbers, tensor.count(), ncclFloat32, ncclSum, root, communicator, stream_.get())
            : ncclBroadcast(numbers, numbers, tensor.count(), ncclFloat32, root, communicator, stream_.get());
    if (first_failure == ncclSuccess && status != ncclInProgress) first_failure = status;
  }
  // In any case, or this thread's next calls would join the group.
  check(ncclGroupEnd());
  check(first_failure);
  // Only then are its kernels on the stream.
  wait_until([this] { return is_settled(); });
}

bool Teams::is_settled() const {
  bool settled = true;
  for (const auto& [members, communicator] : communicators_) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator, &state));
    check(state);
    settled = settled && state == ncclSuccess;
  }
  return settled;
}

void Teams::wait_until(const std::function<bool()>& done) {
  const auto start = Clock::now();
  while (!done()) {
    const std::chrono::duration<double> waited = Clock::now() - start;
    watch_(waited.count());
    // A short wait spins, and a long one loses at most a hundredth to sleep.
    using namespace std::chrono_literals;
    waited < 5ms ? std::this_thread::yield()
                 : std::this_thread::sleep_for(std::min<std::chrono::duration<double>>(waited / 100, 10ms));
  }
}

void Teams::abort() {
  for (const auto& [members, communicator] : std::exchange(communicators_, {})) {
    if (communicator != nullptr) ncclCommAbort(communicator);
  }
}

std::string Teams::version() {
  int number = 0;
  check(ncclGetVersion(&number));
  return fmt::format("NCCL {}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

}  // namespace weft::cuda
