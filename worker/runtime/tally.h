#pragma once

#include <span>

#include "proto/wire.pb.h"
#include "worker/layers/definition.h"

namespace weft {

// Counts one worker's verdicts on the test data.
class Tally {
 public:
  Tally(const LossSpec& loss, const proto::Evaluation& settings, wire::Report::Test& result);

  // Of whole samples.
  void add(std::span<const op::Verdict> verdicts);

 private:
  const LossSpec& loss_;
  wire::Report::Test& result_;
};

}  // namespace weft
