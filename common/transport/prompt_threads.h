#pragma once

namespace weft {

// Threads that this one starts meanwhile run as soon as they wake, even on a core that is computing. Otherwise each
// message waits a millisecond or more for the end of the computing thread's turn. Linux heeds it from 6.12 on.
// Afterwards this thread and later ones come second, ahead of other programs: a worker that loses its core whenever it
// has sent or waited holds up all its peers.
class PromptThreads {
 public:
  PromptThreads();
  ~PromptThreads();
  PromptThreads(const PromptThreads&) = delete;
  PromptThreads& operator=(const PromptThreads&) = delete;
};

}  // namespace weft
