// Among threads of one process. A collective holds up its stream until every member has reached it, or it is aborted.
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "tests/simulated_cuda/card.h"

namespace weft::simulated {
namespace {

// What the members bring to one collective, by rank.
struct Meeting {
  std::map<int, std::vector<float>> numbers;
  std::pair<bool, int> purpose;
  int left = 0;
};

struct Team {
  std::set<int> cards;
  std::map<int64_t, Meeting> meetings;
};

struct Member {
  std::shared_ptr<Team> team;
  int size, rank;
  int64_t collectives = 0;
  // A call has returned, but is not yet complete.
  bool in_progress = true;
  bool aborted = false;
};

std::mutex mutex;
std::map<uint64_t, std::weak_ptr<Team>> teams;
thread_local bool in_group = false;
// What reaches its stream only when the host next asks.
thread_local std::vector<std::pair<cudaStream_t, Task>> unlaunched;

Task meet(const std::shared_ptr<Member>& member, bool reduces, int root, const float* from, float* to, size_t count) {
  return [=, number = member->collectives++] {
    const std::scoped_lock lock(mutex);
    if (member->aborted) return true;
    auto& meetings = member->team->meetings;
    Meeting& meeting = meetings.try_emplace(number, Meeting{{}, {reduces, root}}).first->second;
    meeting.numbers.try_emplace(member->rank, from, from + count);
    require(meeting.purpose == std::pair(reduces, root) && meeting.numbers.begin()->second.size() == count,
            "the members disagree on a collective");
    if (std::ssize(meeting.numbers) < member->size) return false;
    if (!reduces || member->rank == root) std::ranges::copy(meeting.numbers.at(root), to);
    for (const auto& [rank, numbers] : meeting.numbers) {
      if (reduces && member->rank == root && rank != root)
        std::transform(to, to + count, numbers.begin(), to, std::plus());
    }
    if (++meeting.left == member->size) meetings.erase(number);
    return true;
  };
}

}  // namespace
}  // namespace weft::simulated

using namespace weft::simulated;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
struct ncclComm {
  std::shared_ptr<Member> member;

  ncclResult_t add(bool reduces, int root, const void* from, void* to, size_t count, cudaStream_t stream) const {
    require(in_group && !member->in_progress && !is_capturing(), "a communicator is used before it has settled");
    require_on_card(from, count * sizeof(float));
    unlaunched.emplace_back(
        stream, meet(member, reduces, root, static_cast<const float*>(from), static_cast<float*>(to), count));
    return ncclSuccess;
  }
};

ncclResult_t ncclGetVersion(int* version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "a simulated failure"; }
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::scoped_lock lock(mutex);
  const uint64_t number = teams.size() + 1;
  teams[number];
  return std::memcpy(id, &number, sizeof(number)), ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "a blocking communicator cannot be given up");
  uint64_t number = 0;
  std::memcpy(&number, &id, sizeof(number));
  int card = 0;
  cudaGetDevice(&card);
  const std::scoped_lock lock(mutex);
  require(teams.contains(number), "the id is not one that was made");
  const auto team = teams[number].expired() ? std::make_shared<Team>() : teams[number].lock();
  teams[number] = team;
  require(team->cards.insert(card).second, "two members are on one card");
  *communicator = new ncclComm{std::make_shared<Member>(team, size, rank)};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  for (auto& [stream, task] : std::exchange(unlaunched, {})) enqueue_task(stream, std::move(task));
  const std::scoped_lock lock(mutex);
  Member& member = *communicator->member;
  member.in_progress = std::ssize(member.team->cards) < member.size;
  return *state = member.in_progress ? ncclInProgress : ncclSuccess, ncclSuccess;
}

ncclResult_t ncclGroupStart() { return in_group = true, ncclSuccess; }
ncclResult_t ncclGroupEnd() { return in_group = false, ncclInProgress; }

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t operation, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  require(type == ncclFloat32 && operation == ncclSum, "only sums of floats are simulated");
  return communicator->add(true, root, from, to, count, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  require(type == ncclFloat32, "only floats are simulated");
  return communicator->add(false, root, from, to, count, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t /*communicator*/) { return ncclInProgress; }
ncclResult_t ncclCommDestroy(ncclComm_t communicator) { return delete communicator, ncclSuccess; }

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  communicator->member->aborted = true;
  return ncclCommDestroy(communicator);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
