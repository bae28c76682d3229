#include "worker/runtime/script_writer.h"

#include "common/params/narrowing.h"

#include <deque>

#include "worker/connection/connection.h"
#include "worker/layers/catalog.h"

namespace weft {
namespace {

// A short batch can leave a part without samples. Both ends of a Bridge then know to send nothing.
bool is_idle(const Call& call) {
  const auto empty = [](const Tensor& tensor) { return tensor.count() == 0; };
  return std::ranges::all_of(call.inputs, empty) && std::ranges::all_of(call.outputs, empty);
}

Range shifted(Range range, int64_t by) { return {range.begin + by, range.end + by}; }

// The first rows of one micro-batch of a tensor of [micro-batch, row, width].
Tensor rows_in(const Tensor& tensor, int micro_batch, int64_t rows) {
  return tensor.slice(0, {micro_batch, micro_batch + 1}).rows().slice(0, {0, rows});
}

}  // namespace

ScriptWriter::ScriptWriter(const WorkerScripts& worker, Mode mode, int64_t samples, std::optional<Range> stretch)
    : worker_(worker),
      plan_(worker.plan_),
      mode_(mode),
      samples_(samples),
      passes_(static_cast<int>(ceil_div(samples, plan_.micro_batch_size()))),
      stretch_(stretch),
      traffic_(worker.weights_, count_uses(), script_) {}

Script ScriptWriter::write() && {
  if (!worker_.losses_.empty()) script_.emplace_back(op::Sum{worker_.loss_totals_, {}});
  const int lead = mode_ == Mode::kTrain ? worker_.leads_[worker_.worker_] : 0;
  std::deque<Pass> under_way;
  for (int index = 0; index < passes_ + lead; ++index) {
    if (index < passes_) forward(under_way.emplace_back(index));
    if (index < lead) continue;
    backward(under_way.front());
    under_way.pop_front();
  }
  script_.emplace_back(Mark{});
  if (mode_ == Mode::kTrain) traffic_.finish();
  reclaim_temporaries(script_);
  narrow_transfers(script_, plan_);
  return std::move(script_);
}

std::map<int, int> ScriptWriter::count_uses() const {
  std::map<int, int> uses;
  for (const plan::Part* part : worker_.parts_) {
    for (const int piece : part->pieces()) uses[piece] += passes_;
  }
  return uses;
}

std::shared_ptr<const Layer> ScriptWriter::layer_of(const plan::Part& part, const Pass& pass) const {
  // A Bridge has an edge for each micro-batch that may be under way, and one to spare.
  const int lanes = std::min(std::ranges::max(worker_.leads_) + 2, static_cast<int>(micro_batches(plan_)));
  const auto edge = [&](const plan::Part::Bridge& bridge) { return bridge.id() * lanes + pass.index % lanes; };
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
      return make_bridge_source(edge(part.bridge_source()), part.bridge_source().peer());
    case plan::Part::kBridgeDestination:
      return make_bridge_destination(edge(part.bridge_destination()), part.bridge_destination().peer());
    default:
      return worker_.graph_.layers.at(part.layer()).definition.layer;
  }
}

Box ScriptWriter::box_of(int value, const Pass& pass) const {
  Box box = to_box(plan_.values(value).box());
  box[0] = intersect(box[0], Range{0, samples_ - pass.index * plan_.micro_batch_size()});
  if (stretch_) box[1] = *stretch_;
  return box;
}

Tensor ScriptWriter::temporary(int value, const Pass& pass) const {
  const plan::Value& spec = plan_.values(value);
  return Tensor(shape_of(box_of(value, pass)), spec.channels_last() ? Layout::kChannelsLast : Layout::kRowMajor,
                spec.ids() ? DataType::kInt32 : DataType::kFloat32);
}

void ScriptWriter::forward(Pass& pass) {
  size_t remembering = worker_.memories_.size();
  for (const plan::Part* part : worker_.parts_) {
    if (stretch_ && remembering == 0) keep_last_step(pass);
    if (part->has_compute()) remembering -= worker_.memories_.count(part->layer());
    script_.emplace_back(Mark{pass.index, static_cast<int>(pass.calls.size()), false});
    Call& call = pass.calls.emplace_back();
    if (part->has_read()) {
      read(*part, pass);
      continue;
    }
    call = prepare(*part, pass);
    if (!is_idle(call)) layer_of(*part, pass)->forward(call, script_);
    for (int i = 0; i < part->outputs_size(); ++i) pass.values[part->outputs(i)] = call.outputs[i];
  }
  if (stretch_) keep_last_step(pass);
  if (const Tensor& output = worker_.output_)
    script_.emplace_back(op::Copy{output.slice(0, {0, samples_}), pass.values.at(worker_.parts_.back()->outputs(0))});
}

// Once no layer looks back any more, the other steps no longer matter.
void ScriptWriter::keep_last_step(Pass& pass) {
  const int64_t steps = stretch_->size();
  if (steps == 1) return;
  for (auto& [value, tensor] : pass.values) {
    const Tensor last = tensor.slice(1, {steps - 1, steps});
    tensor = last.viewed_as(last.shape());
  }
  stretch_->begin = stretch_->end - 1;
}

void ScriptWriter::backward(Pass& pass) {
  for (auto stage = static_cast<int>(pass.calls.size()); stage-- > 0;) {
    if (!pass.calls[stage].has_backward) continue;
    script_.emplace_back(Mark{pass.index, stage, true});
    backward(*worker_.parts_[stage], pass, pass.calls[stage]);
  }
  // Only now, since recomputing an activation needs the old state.
  script_.emplace_back(Mark{});
  for (size_t stage = 0; stage < pass.calls.size(); ++stage) carry_states(*worker_.parts_[stage], pass.calls[stage]);
}

void ScriptWriter::read(const plan::Part& part, Pass& pass) {
  const int value = part.outputs(0);
  const auto& [source, tensor] = *std::ranges::find_if(worker_.feeds_, [&](const WorkerScripts::Feed& feed) {
    return feed.source.field == part.read() && feed.source.ids == plan_.values(value).ids();
  });
  Box box = box_of(value, pass);
  box[0] = shifted(box[0], pass.index * source.rows.size() - source.rows.begin);
  Tensor view = tensor;
  for (size_t dim = 0; dim < box.size(); ++dim) view = view.slice(dim, box[dim]);
  Tensor& dense = pass.values[value] = temporary(value, pass);
  if (dense.count() == 0 || dense.laid_out_like(view)) {
    dense = view;
  } else {
    script_.emplace_back(op::Copy{dense, view});
  }
}

Call ScriptWriter::prepare(const plan::Part& part, const Pass& pass) {
  const auto needs = [&](int value) { return needs_gradient(value); };
  Call call{.training = mode_ == Mode::kTrain,
            .has_backward = std::ranges::any_of(part.inputs(), needs) || std::ranges::any_of(part.outputs(), needs)};
  for (const int value : part.inputs()) call.inputs.push_back(pass.values.at(value));
  for (const int value : part.outputs()) call.outputs.push_back(temporary(value, pass));
  if (!part.has_compute()) return call;
  locate(part, pass, call);
  const int64_t rows = call.box[0].size();
  if (const auto memories = worker_.memories_.find(part.layer()); memories != worker_.memories_.end()) {
    call.times = worker_.times_.slice(0, *stretch_);
    call.memories = memories->second;
  }
  const LayerDefinition& definition = worker_.graph_.layers[part.layer()].definition;
  for (int i = 0; i < part.pieces_size(); ++i) {
    const int piece = part.pieces(i);
    Tensor& weight = call.weights.emplace_back();
    if (piece < 0) continue;
    traffic_.await(piece);
    weight = worker_.weights_.value(piece);
    if (const Shape& seen_as = definition.parameters[i].seen_as(); worker_.test_states_.contains(piece)) {
      weight = rows_in(worker_.carried_state(piece, mode_), pass.index, rows);
    } else if (weight.count() == element_count(seen_as)) {
      // A shared weight may have another shape in each layer.
      weight = weight.viewed_as(seen_as);
    }
  }
  if (definition.loss) {
    const int64_t at = std::ranges::find(worker_.losses_, &part) - worker_.losses_.begin();
    call.loss_total = worker_.loss_totals_.slice(0, {pass.index, pass.index + 1}).slice(1, {at, at + 1});
    call.loss_scale = worker_.loss_scales_.slice(0, {at, at + 1});
    if (!call.training && part.layer() == worker_.graph_.main_loss())
      call.verdicts = rows_in(worker_.verdicts_, pass.index, rows);
  }
  return call;
}

void ScriptWriter::locate(const plan::Part& part, const Pass& pass, Call& call) const {
  const auto box_in_batch = [&](const plan::Part& of) {
    Box box = box_of(of.inputs(0), pass);
    box[0] = shifted(box[0], pass.index * plan_.micro_batch_size());
    return box;
  };
  call.whole = worker_.graph_.output_of(worker_.graph_.layers[part.layer()].inputs[0]).shape;
  call.whole[0] = samples_;
  call.box = box_in_batch(part);
  if (!part.pieces().empty()) call.first_weight_row = plan_.pieces(part.pieces(0)).box().begin(0);
  call.worker = part.worker();
  call.layer = part.layer();
  call.step = worker_.step_;
  if (!worker_.graph_.layers[part.layer()].definition.has_exchanges()) return;
  for (const plan::Part* sibling : worker_.siblings_.at(part.layer())) {
    const Box box = box_in_batch(*sibling);
    if (box[0] == call.box[0]) call.partners.push_back(sibling->worker());
    if (std::equal(box.begin() + 1, box.end(), call.box.begin() + 1))
      call.siblings.push_back({sibling->worker(), box[0]});
  }
}

void ScriptWriter::backward(const plan::Part& part, Pass& pass, Call& call) {
  const bool idle = is_idle(call);
  for (const int value : part.outputs()) call.output_gradients.push_back(pass.gradients.at(value));
  for (const int value : part.inputs())
    call.input_gradients.push_back(needs_gradient(value) ? temporary(value, pass) : Tensor());
  std::vector<Tensor> gradients;
  for (int i = 0; i < part.pieces_size(); ++i) {
    const Tensor& gradient =
        gradients.emplace_back(part.pieces(i) >= 0 && !idle ? traffic_.gradient(part.pieces(i)) : Tensor());
    call.weight_gradients.push_back(gradient ? gradient.viewed_as(call.weights[i].shape()) : gradient);
  }
  if (!idle) layer_of(part, pass)->backward(call, script_);
  for (int i = 0; i < part.inputs_size(); ++i) pass.gradients[part.inputs(i)] = call.input_gradients[i];
  for (int i = 0; i < part.pieces_size(); ++i) {
    if (part.pieces(i) >= 0) traffic_.hand_in(part.pieces(i), gradients[i], call.touched);
  }
}

void ScriptWriter::carry_states(const plan::Part& part, const Call& call) {
  auto next = call.next_states.begin();
  for (int i = 0; next != call.next_states.end(); ++i) {
    if (worker_.test_states_.contains(part.pieces(i))) script_.emplace_back(op::Copy{call.weights[i], *next++});
  }
}

}  // namespace weft
