#pragma once

namespace weft {

// Threads that this one starts meanwhile run as soon as they wake, even on a core that is computing. Otherwise each
// message waits a millisecond or more for the end of the computing thread's turn. Linux heeds it from 6.12 on.
class PromptThreads {
 public:
  PromptThreads();
  ~PromptThreads();
  PromptThreads(const PromptThreads&) = delete;
  PromptThreads& operator=(const PromptThreads&) = delete;
};

}  // namespace weft
