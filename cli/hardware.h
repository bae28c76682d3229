#pragma once

#include <filesystem>

#include "proto/hardware.pb.h"
#include "proto/survey.pb.h"
#include "worker/graph/graph.h"

// Clusters that are described, and not measured.
namespace weft {

// Throws an InputError for whatever is wrong in the file.
proto::Hardware read_hardware(const std::filesystem::path& path);

// That many hosts, with the schema's defaults.
proto::Hardware usual_hardware(const proto::Cluster& cluster);

int host_count(const google::protobuf::RepeatedPtrField<proto::Hardware::Hosts>& kinds);

plan::Survey survey_of(const proto::Hardware& hardware, const Graph& graph, const proto::Updater& updater);

}  // namespace weft
