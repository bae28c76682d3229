#pragma once

#include "proto/wire.pb.h"
#include "worker/runtime/feeder.h"

namespace weft {

// Takes one worker through the test data, and counts up its part of the result.
struct TestPass {
  const Graph& graph;
  const plan::Plan& plan;
  const WorkerScripts& scripts;
  const Feeder& feeder;
  Device& device;

  // `run` feeds a batch, and runs the test program of its size.
  wire::Report::Test measure(const Dataset& data, const proto::Evaluation& settings,
                             const std::function<void(const Loader::Batch&)>& run) const;
};

}  // namespace weft
