#pragma once

#include "cli/saved_run.h"

namespace weft {

struct ExportOptions {
  // If empty, model.onnx in the run's folder.
  std::filesystem::path out;
  // The outputs. If there are none, what each loss reads, the last loss first; and then the "prediction".
  std::vector<std::string> layers;
  bool external_data = false;
};

// `command` is a CLI::App, whose header takes long to compile.
void add_export_options(auto& command, ExportOptions& options) {
  command.add_option("--out", options.out, "Default: model.onnx in the run's folder")->type_name("FILE");
  command
      .add_option("--layer", options.layers, "Makes this layer an output, in place of what the losses read; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
  command.add_flag("--external-data", options.external_data,
                   "Puts the weights into FILE.data, as it does beyond 2 GiB");
}

// Saves the run's net as ONNX, and returns what it has done as text.
std::string export_run(const RunOptions& run, const ExportOptions& options);

}  // namespace weft
