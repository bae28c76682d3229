#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/groups.h"
#include "common/tensor/shape.h"
#include "proto/plan.pb.h"

// Ways to read a plan that workers, servers and the coordinator all need.
namespace weft {

constexpr uint32_t kPlanFormatVersion = 1;

inline int coordinator_number(const plan::Plan& plan) { return plan.nodes_size(); }
int worker_count(const plan::Plan& plan);
// Whether the node has a part in the plan.
bool is_used(const plan::Plan& plan, int node);

// On average, since an epoch's last batch may be short.
double samples_per_step(const plan::Plan& plan);

inline int64_t micro_batches(const plan::Plan& plan) { return ceil_div(plan.batch_size(), plan.micro_batch_size()); }

// "worker 0", "server 1", or "worker" if it has no rank yet.
std::string name_of(const plan::Node& node);
// "for 20 steps", or "from step 5 to 20".
std::string describe_steps(const plan::Plan& plan, int64_t first_step);
// By node number, the coordinator included.
std::vector<std::string> node_names(const plan::Plan& plan);
// What the user should know of the planner's choices.
std::vector<std::string> remarks_on(const plan::Plan& plan);

Box to_box(const plan::Box& box);
plan::Box to_proto(const Box& box);
inline Shape to_shape(const google::protobuf::RepeatedField<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

inline Range range_of(const plan::Chunk& chunk) { return {chunk.begin(), chunk.end()}; }
// Where the piece lies in its bucket.
Range range_of(const plan::Piece& piece);

// The shape in which a parameter's pieces are boxes.
Shape piece_space(const plan::Parameter& parameter);

inline bool is_carried(const plan::Parameter& parameter) {
  return parameter.treatment().kind() == plan::Treatment::CARRIED;
}
// Whether it is saved in the model, and read from starting weights.
inline bool is_in_model(const plan::Parameter& parameter) {
  return !is_carried(parameter) && !parameter.has_original();
}
inline std::string replica_name(const plan::Parameter& original, int group) {
  return "group" + std::to_string(group) + "/" + original.name();
}
// Whether the job's updater moves it.
inline bool takes_gradients(const plan::Treatment& treatment) {
  return treatment.kind() == plan::Treatment::LEARNED && !treatment.reconciled();
}
// Whether its users hand in gradient shares.
inline bool takes_shares(const plan::Treatment& treatment) {
  return treatment.kind() == plan::Treatment::LEARNED || treatment.kind() == plan::Treatment::AVERAGED;
}
inline bool goes_by_row(const plan::Bucket& bucket) { return !bucket.touched_rows().empty(); }
// Whether its chunks travel in every step. Otherwise they do only at the start.
inline bool goes_by_chunk(const plan::Bucket& bucket) {
  return takes_shares(bucket.treatment()) && !goes_by_row(bucket) && !bucket.stays();
}

// The pieces that a chunk overlaps.
std::span<const int32_t> pieces_in(const plan::Plan& plan, const plan::Chunk& chunk);

// Walks a chunk's weights as stretches that are contiguous in their parameter too. `visit` gets the parameter, the
// stretch's first element in it, and its place in the chunk. The padding between pieces is passed over.
void for_each_stretch(const plan::Plan& plan, const plan::Chunk& chunk,
                      const std::function<void(int parameter, int64_t first, Range in_chunk)>& visit);

}  // namespace weft
