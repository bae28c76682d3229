#pragma once

#include "proto/survey.pb.h"
#include "worker/graph/graph.h"

// How long layers take, without running them.
namespace weft {

struct Rates {
  double flops = 100e9;
  double bytes_per_second = 30e9;
};

// Of the products in a training step, as if all were plain ones.
double flops_per_step(const Graph& graph);

// The bytes that updating one weight from this many shares reads and writes.
double update_traffic(const proto::Updater& updater, double shares);

plan::Pace estimate_pace(const Graph& graph, const proto::Updater& updater, const Rates& rates);

// Of one layer, forward and backward.
double seconds_for(const plan::Pace::Layer& layer, double samples);
double seconds_for(const plan::Pace& pace, double samples);

}  // namespace weft
