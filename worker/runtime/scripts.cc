#include "worker/runtime/scripts.h"

#include <ranges>
#include <unordered_map>

#include "worker/connection/connection.h"
#include "worker/layers/catalog.h"

namespace weft {
namespace {

std::shared_ptr<const Layer> layer_of(const Graph& graph, const plan::Part& part) {
  switch (part.kind_case()) {
    case plan::Part::kSlice:
      return make_slice(part.slice());
    case plan::Part::kConcat:
      return make_concat(part.concat());
    case plan::Part::kSplit:
      return make_split();
    case plan::Part::kAdd:
      return make_add();
    case plan::Part::kBridgeSource:
      return make_bridge_source(part.bridge_source().id(), part.bridge_source().peer());
    case plan::Part::kBridgeDestination:
      return make_bridge_destination(part.bridge_destination().id(), part.bridge_destination().peer());
    default:
      return graph.layers.at(part.layer()).definition.layer;
  }
}

// A short batch can leave a part without samples. Both ends of a Bridge then know to send nothing.
bool is_idle(const Call& call) {
  const auto empty = [](const Tensor& tensor) { return tensor.count() == 0; };
  return std::ranges::all_of(call.inputs, empty) && std::ranges::all_of(call.outputs, empty);
}

}  // namespace

// Runs the worker's parts forward and then backward, collecting the instructions that they write.
class WorkerScripts::Writer {
 public:
  Writer(const WorkerScripts& worker, Mode mode, int64_t samples)
      : worker_(worker), mode_(mode), samples_(samples), traffic_(worker.weights_, script_) {}

  Script write() && {
    for (const plan::Part* part : worker_.parts_) {
      part->has_read_inputs() || part->has_read_labels() ? read(*part) : forward(*part);
    }
    for (auto& [part, call] : calls_ | std::views::reverse) {
      if (call.training) backward(*part, call);
    }
    if (mode_ == Mode::kTrain) traffic_.update_owned_chunks();
    reclaim_bridges();
    return std::move(script_);
  }

 private:
  Box box_of(int value) const {
    Box box = to_box(worker_.plan_.values(value).box());
    box[0] = intersect(box[0], Range{0, samples_});
    return box;
  }

  Tensor temporary(int value) const {
    const bool channels_last = worker_.plan_.values(value).channels_last();
    return Tensor(shape_of(box_of(value)), channels_last ? Layout::kChannelsLast : Layout::kRowMajor);
  }

  bool needs_gradient(int value) const { return mode_ == Mode::kTrain && worker_.plan_.values(value).has_gradient(); }

  void read(const plan::Part& part) {
    const Feed& feed = part.has_read_labels() ? worker_.labels_ : worker_.inputs_;
    Box box = box_of(part.outputs(0));
    box[0] = {box[0].begin - feed.rows.begin, box[0].end - feed.rows.begin};
    Tensor view = feed.tensor;
    for (size_t dim = 0; dim < box.size(); ++dim) view = view.slice(dim, box[dim]);
    Tensor& dense = values_[part.outputs(0)] = temporary(part.outputs(0));
    if (dense.count() == 0 || dense.laid_out_like(view)) {
      dense = view;
    } else {
      script_.emplace_back(op::Copy{dense, view});
    }
  }

  void forward(const plan::Part& part) {
    Call call;
    call.training = std::ranges::any_of(part.inputs(), [&](int value) { return needs_gradient(value); }) ||
                    std::ranges::any_of(part.outputs(), [&](int value) { return needs_gradient(value); });
    for (const int value : part.inputs()) call.inputs.push_back(values_.at(value));
    for (const int value : part.outputs()) call.outputs.push_back(temporary(value));
    for (const int piece : part.pieces()) {
      if (piece >= 0) traffic_.await(piece);
      call.weights.push_back(piece >= 0 ? worker_.weights_.value(piece) : Tensor());
    }
    if (const auto loss = std::ranges::find(worker_.losses_, &part); loss != worker_.losses_.end()) {
      const int64_t row = loss - worker_.losses_.begin();
      call.loss_totals = worker_.loss_totals_.slice(0, {row, row + 1});
      call.loss_scale = worker_.loss_scale_;
    }

    if (!is_idle(call)) {
      layer_of(worker_.graph_, part)->forward(call, script_);
    } else if (call.loss_totals) {
      script_.emplace_back(op::Sum{call.loss_totals, {}});
    }
    for (int i = 0; i < part.outputs_size(); ++i) values_[part.outputs(i)] = call.outputs[i];
    calls_.emplace_back(&part, std::move(call));
  }

  void backward(const plan::Part& part, Call& call) {
    for (const int value : part.outputs()) call.output_gradients.push_back(gradients_.at(value));
    for (const int value : part.inputs()) {
      call.input_gradients.push_back(needs_gradient(value) ? temporary(value) : Tensor());
    }
    for (const int piece : part.pieces())
      call.weight_gradients.push_back(piece >= 0 ? traffic_.gradient(piece) : Tensor());

    const bool idle = is_idle(call);
    if (!idle) layer_of(worker_.graph_, part)->backward(call, script_);
    for (int i = 0; i < part.inputs_size(); ++i) gradients_[part.inputs(i)] = call.input_gradients[i];
    for (int i = 0; i < part.pieces_size(); ++i) {
      if (part.pieces(i) < 0) continue;
      if (idle) script_.emplace_back(op::Sum{call.weight_gradients[i], {}});
      traffic_.gradient_written(part.pieces(i), call.weight_gradients[i]);
    }
  }

  // What a Bridge sent lies among the temporaries, which the next step overwrites.
  void reclaim_bridges() {
    Script reclaims;
    for (const Instruction& instruction : script_) {
      const auto* sent = std::get_if<Transfer>(&instruction);
      if (sent == nullptr || sent->kind != Transfer::Kind::kSend) continue;
      if (sent->edge.traffic == Traffic::kActivation || sent->edge.traffic == Traffic::kActivationGradient) {
        reclaims.emplace_back(Transfer{Transfer::Kind::kReclaim, sent->edge, sent->tensor});
      }
    }
    script_.insert(script_.end(), reclaims.begin(), reclaims.end());
  }

  const WorkerScripts& worker_;
  Mode mode_;
  int64_t samples_;
  Script script_;
  WeightTraffic traffic_;
  // By the plan's value.
  std::unordered_map<int, Tensor> values_, gradients_;
  std::vector<std::pair<const plan::Part*, Call>> calls_;
};

WorkerScripts::WorkerScripts(const Graph& graph, const plan::Plan& plan, int worker, Arena& arena)
    : graph_(graph), plan_(plan), weights_(plan, worker, arena) {
  for (const plan::Part& part : plan.parts()) {
    if (part.worker() != worker) continue;
    parts_.push_back(&part);
    if (part.has_compute() && graph.layers.at(part.layer()).definition.loss) losses_.push_back(&part);
  }
  inputs_ = reserve_feed(plan::Part::kReadInputs, graph.inputs.shape, arena);
  labels_ = reserve_feed(plan::Part::kReadLabels, graph.labels.shape, arena);
  loss_scale_ = arena.reserve({1});
  loss_totals_ = arena.reserve({std::ssize(losses_), 2});
}

Feed WorkerScripts::reserve_feed(plan::Part::KindCase kind, Shape shape, Arena& arena) const {
  Range rows;
  for (const plan::Part* part : parts_) {
    if (part->kind_case() != kind) continue;
    const Range wanted = to_box(plan_.values(part->outputs(0)).box())[0];
    rows = rows.empty() ? wanted : Range{std::min(rows.begin, wanted.begin), std::max(rows.end, wanted.end)};
  }
  shape[0] = rows.size();
  return {rows, arena.reserve(shape, kind == plan::Part::kReadLabels ? DataType::kInt32 : DataType::kFloat32)};
}

Script WorkerScripts::write(Mode mode, int64_t samples) const { return Writer(*this, mode, samples).write(); }

std::vector<std::pair<Mode, int64_t>> step_kinds(const plan::Plan& plan) {
  const int64_t batch = plan.batch_size();
  const int64_t train = plan.data().train_samples();
  const int64_t test = plan.data().test_samples();
  std::vector<std::pair<Mode, int64_t>> kinds{{Mode::kTrain, batch}};
  if (train % batch != 0 && plan.steps() > train / batch) kinds.emplace_back(Mode::kTrain, train % batch);
  if (test >= batch) kinds.emplace_back(Mode::kTest, batch);
  if (test % batch != 0) kinds.emplace_back(Mode::kTest, test % batch);
  return kinds;
}

}  // namespace weft
