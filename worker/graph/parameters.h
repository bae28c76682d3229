#pragma once

#include <map>

#include "worker/layers/definition.h"

namespace weft {

// A layer of the job, or a sequential around one, and its full name.
struct NamedConfig {
  const proto::Layer* config;
  std::string name;
};

// Collects a net's parameters, with the job's settings applied and each shared one listed once.
class ParameterList {
 public:
  explicit ParameterList(std::vector<plan::Parameter>& parameters) : parameters_(parameters) {}

  // `nest` runs from the outermost sequential to the layer. Returns the parameter's position, or throws a FieldError.
  int add(const std::vector<NamedConfig>& nest, const ParameterSpec& spec, bool frozen);

 private:
  struct Shared {
    int position;
    std::string layer;
    ParameterSpec spec;
    proto::WeightSettings settings;
  };

  void join(Shared& shared, const NamedConfig& user, const ParameterSpec& spec, const proto::WeightSettings& settings,
            const proto::WeightSettings& source, bool frozen);

  std::vector<plan::Parameter>& parameters_;
  // By the share's name and the parameter's name inside the layer that gave it.
  std::map<std::pair<std::string, std::string>, Shared> shared_;
};

// Throws a FieldError for a setting that makes no sense.
void check_weight_settings(const proto::WeightSettings& settings);

}  // namespace weft
