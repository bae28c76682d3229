#include "common/program/rehearsal.h"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

namespace weft {
namespace {

class Rehearsal {
 public:
  explicit Rehearsal(const std::vector<std::string>& names) : names_(names) {}

  // Returns false if the node has to wait.
  bool attempt(int node, const Cue& transfer) {
    using enum Transfer::Kind;
    const Edge& edge = transfer.edge;
    const bool outgoing = transfer.kind == kSend || transfer.kind == kReclaim;
    size_t& held = outgoing ? held_[{node, edge}] : held_[{edge.peer, {edge.traffic, edge.index, node}}];
    if (transfer.kind == kReclaim) return held == 0;
    if (transfer.kind == kSend) {
      if (held != 0) fail(node, "has no credit to send", edge);
      held = transfer.bytes;
      return true;
    }
    if (held == 0) return false;
    if (held != transfer.bytes) fail(node, "expects another size for", edge);
    if (transfer.kind != kBorrow) held = 0;
    return true;
  }

  [[noreturn]] void fail(int node, const char* problem, const Edge& edge) const {
    throw std::logic_error(fmt::format("the plan is unsound: {} {} {}, shared with {}", names_.at(node), problem,
                                       describe_cargo(edge), names_.at(edge.peer)));
  }

 private:
  const std::vector<std::string>& names_;
  // By sender and edge: the size of the tensor that holds the edge's credit, or 0.
  std::map<std::pair<int, Edge>, size_t> held_;
};

}  // namespace

void add_cues(std::vector<Cue>& cues, const Collective& collective) {
  size_t signature = 1 + static_cast<size_t>(collective.kind);
  for (const auto& [tensor, root] : collective.parts) signature = (signature * 1021 + tensor.bytes()) * 1021 + root;
  for (const auto kind : {Transfer::Kind::kSend, Transfer::Kind::kReceive, Transfer::Kind::kReclaim}) {
    for (const int member : collective.members) {
      if (member != collective.members[collective.rank]) cues.push_back({kind, {Traffic::kTeam, 0, member}, signature});
    }
  }
}

void rehearse(const std::vector<std::vector<Cue>>& scripts, const std::vector<std::string>& names) {
  Rehearsal rehearsal(names);
  const auto nodes = static_cast<int>(scripts.size());
  std::vector<size_t> next(nodes, 0);
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (int node = 0; node < nodes; ++node) {
      for (; next[node] < scripts[node].size() && rehearsal.attempt(node, scripts[node][next[node]]); ++next[node]) {
        progressed = true;
      }
    }
  }
  for (int node = 0; node < nodes; ++node) {
    if (next[node] == scripts[node].size()) continue;
    rehearsal.fail(node, "would wait for ever on", scripts[node][next[node]].edge);
  }
}

}  // namespace weft
