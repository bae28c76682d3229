#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/tensor/shape.h"
#include "proto/plan.pb.h"

// Ways to read a plan that workers, servers and the coordinator all need.
namespace weft {

inline int coordinator_number(const plan::Plan& plan) { return plan.nodes_size(); }
int worker_count(const plan::Plan& plan);

// On average, since an epoch's last batch may be short.
double samples_per_step(const plan::Plan& plan);

// "worker 0", "server 1", or "worker" if it has no rank yet.
std::string name_of(const plan::Node& node);
// By node number, the coordinator included.
std::vector<std::string> node_names(const plan::Plan& plan);

Box to_box(const plan::Box& box);
plan::Box to_proto(const Box& box);
inline Shape to_shape(const google::protobuf::RepeatedField<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

inline Range range_of(const plan::Chunk& chunk) { return {chunk.begin(), chunk.end()}; }
// Where the piece lies in its bucket.
Range range_of(const plan::Piece& piece);

// The pieces that a chunk overlaps.
std::span<const int32_t> pieces_in(const plan::Plan& plan, const plan::Chunk& chunk);

// Walks a chunk's weights as stretches that are contiguous in their parameter too. `visit` gets the parameter, the
// stretch's first element in it, and its place in the chunk. The padding between pieces is passed over.
void for_each_stretch(const plan::Plan& plan, const plan::Chunk& chunk,
                      const std::function<void(int parameter, int64_t first, Range in_chunk)>& visit);

}  // namespace weft
