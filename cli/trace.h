#pragma once

#include <filesystem>

#include "proto/wire.pb.h"
#include "worker/graph/graph.h"

namespace weft {

// What every node did in the first steps under one plan, call by call.
class Trace {
 public:
  Trace(const Graph& graph, const plan::Plan& plan);

  void add(int node, const wire::TimeUse& time);

  // In Chrome's trace event format, which Perfetto reads.
  void save(const std::filesystem::path& path) const;
  // Tables of a step's milliseconds on each node: by use, by layer and by operation.
  std::string summary() const;

 private:
  using Span = wire::TimeUse::Span;

  struct Node {
    std::string name;
    // By stage.
    std::vector<std::string> layers;
    std::vector<Span> spans;

    std::string layer_of(const Span& span) const;
  };

  std::string table(const std::string& title, const std::function<std::string(const Node&, const Span&)>& row_of) const;

  std::vector<Node> nodes_;
};

}  // namespace weft
