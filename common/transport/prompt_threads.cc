#include "common/transport/prompt_threads.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace weft {
namespace {

// The kernel's sched_attr, which glibc declares only from 2.41 on.
struct Scheduling {
  uint32_t size, policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime, deadline, period;
};

// A thread that asks for shorter turns gets them sooner, and no more time in all.
void ask_for_turns_of(uint64_t nanoseconds) {
  Scheduling scheduling{};
  if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) != 0 || scheduling.policy != SCHED_OTHER)
    return;
  scheduling.runtime = nanoseconds;
  syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

}  // namespace

PromptThreads::PromptThreads() { ask_for_turns_of(100'000); }
PromptThreads::~PromptThreads() { ask_for_turns_of(300'000); }

}  // namespace weft
