#pragma once

#include <map>

#include "proto/survey.pb.h"
#include "worker/graph/graph.h"

namespace weft {

// The link from one node to another, or else the slowest that the first has.
const plan::Link& link_between(const plan::Survey& survey, int from, int to);

// Of either end.
const plan::Part::Bridge& bridge_of(const plan::Part& part);

// One part's costs for one micro-batch.
struct Task {
  double forward = 0, backward = 0;
  // Adding its weight gradients to earlier ones.
  double accumulation = 0;
  // For a Bridge's end.
  double bytes = 0;
  bool has_gradient = false;
  const plan::Link* link = nullptr;
  // For a Bridge's source: the work that goes on while its tensor travels, and while its gradient does.
  double overlap = 0, backward_overlap = 0;
  // Set on the last part of a layer whose parts exchange statistics.
  int first_of_exchange = -1;
  // The pieces whose gradients it completes.
  std::vector<int> completes;
};

// One piece's costs for one step.
struct Journey {
  std::vector<int> users;
  // Over all groups.
  double user_count = 0;
  double numbers = 0, rows = 0;
  bool on_servers = false, travels = false;
  // What one user sends and gets.
  double gradient_bytes = 0, weight_bytes = 0;
  // What the fused update of a piece that stays saves.
  double saving = 0;
};

// What each part and piece of a plan costs on the surveyed nodes, in seconds and bytes, whoever waits for whom.
class StepCosts {
 public:
  // The plan has one group's parts.
  StepCosts(const Graph& graph, const plan::Plan& plan, const plan::Survey& survey);

  double seconds_to_update(int worker, double numbers, double shares) const;
  // By node.
  std::vector<double> memory_needs(bool recomputes) const;

  // By part, by piece and by worker.
  std::vector<Task> tasks;
  std::vector<Journey> journeys;
  std::vector<int> leads;
  // Those that take part.
  int servers;
  int bridges = 0;

 private:
  const plan::Pace& pace_of(int worker) const;
  const plan::Treatment& treatment_of(int piece) const;
  double crowding(int worker) const;
  double seconds_to_visit(int worker, double numbers) const;
  void describe_part(int index);
  void describe_overlap(int index);
  void describe_layer(int index);
  void describe_piece(int index);

  const Graph& graph_;
  const plan::Plan& plan_;
  const proto::Cluster& cluster_;
  const plan::Survey& survey_;
  const int passes_;
  const double wire_bytes_;
  // By machine.
  std::map<std::string_view, int> threads_;
};

}  // namespace weft
