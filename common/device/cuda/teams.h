#pragma once

#include "common/device/cuda/runtime.h"

struct ncclComm;

namespace weft::cuda {

// One device's collectives, by NCCL, on a stream of their own.
//
// No call into NCCL blocks, and no other stream ever waits for this one. So the host is always free to give up: any
// failure aborts every communicator, which ends the kernels that wait for a lost member.
class Teams {
 public:
  explicit Teams(cudaStream_t compute) : compute_(compute) {}
  ~Teams();

  void join(const TeamSettings& team);
  void start(const Collective& collective);

  static std::string version();

 private:
  void launch(const Collective& collective);
  void wait_until(const std::function<bool()>& done);
  bool is_settled() const;
  void abort();

  cudaStream_t compute_;
  Stream stream_ = make_stream();
  Event event_ = make_event();
  std::map<std::vector<int>, ncclComm*> communicators_;
  std::function<void(double)> watch_;
};

}  // namespace weft::cuda
