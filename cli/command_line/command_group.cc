#include "cli/command_line/command_group.h"

namespace weft {

CLI::App& CommandGroup::add(const char* name, const char* description, const std::string& example,
                            std::function<void()> action) {
  return *app_.add_subcommand(name, description)
              ->footer(fmt::format("Example: weft {} {}", name, example))
              ->callback(std::move(action));
}

void CommandGroup::add_job_options(CLI::App& command, bool data_is_here) {
  command.add_option("JOB", job_.job, "Protobuf text, or binary (.pb) or JSON (.json)")->required()->type_name("FILE");
  command.add_option("--workers", job_.workers, "Overrides the job's number of workers")->type_name("N");
  command.add_option("--servers", job_.servers, "Overrides the job's number of parameter servers")->type_name("M");
  command.add_option("--set", job_.settings, "Merges protobuf text into the job; repeatable")
      ->allow_extra_args(false)
      ->type_name("TEXT");
  command.add_option("--init", job_.init, "Starting weights, as safetensors")->type_name("FILE");
  command.add_option("--plan", job_.plan, "Follows a saved plan, such as a run's plan.pbtxt")->type_name("FILE");
  if (data_is_here) {
    command.add_option("--data", job_.data, "Where relative data paths start (default: the job file's folder)")
        ->type_name("DIR");
  }
  command.add_flag("--json", json_, "Prints the result as JSON");
}

void CommandGroup::add_table_options(CLI::App& command) {
  command.add_option("--delimiter", input_.delimiter, "Between a table's cells, if the file does not show it")
      ->type_name("C");
  command.add_option("--decimal", input_.decimal, "A table's decimal mark, if the file does not show it")
      ->type_name(".|,");
  command.add_option("--encoding", input_.encoding, "Of a table that is not UTF-8, such as windows-1252")
      ->type_name("NAME");
}

void CommandGroup::add_threads_option(CLI::App& command, const char* description) {
  command.add_option("--threads", node_.threads, description)
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("T");
}

void CommandGroup::add_compute_options(CLI::App& command) {
  add_threads_option(command, "Compute threads for each worker (default: cores / workers on the host)");
  command
      .add_option("--device", node_.device, "cpu, cuda:N or auto; for train also one for each worker, as in cuda:0,cpu")
      ->capture_default_str()
      ->type_name("D");
}

void CommandGroup::add_secret_option(CLI::App& command) {
  command.add_option("--secret-file", secret_file_, "The cluster's secret")
      ->envname("WEFT_SECRET_FILE")
      ->type_name("FILE");
}

void CommandGroup::add_plain_tensors_flag(CLI::App& command) {
  command
      .add_flag("--plain-tensors", node_.plain_tensors,
                "For a trusted network: does not encrypt tensors between nodes that have this flag")
      ->envname("WEFT_PLAIN_TENSORS");
}

Secret CommandGroup::secret() const {
  if (!secret_file_.empty()) return Secret::read(secret_file_);
  throw InputError(
      "this needs the cluster's secret: give --secret-file or set WEFT_SECRET_FILE; `weft keygen FILE` makes one");
}

void CommandGroup::add_page_options(CLI::App& command, PageOptions& options) {
  const std::string usual = options.listen.empty() ? "127.0.0.1:" + std::to_string(kUsualPagePort) : options.listen;
  command
      .add_option("--http", options.listen,
                  "Serves the live page and /metrics here, with no secret; or off. Default: " + usual)
      ->type_name("HOST:PORT");
  command.add_option("--http-name", options.names, "A name with a dot by which the page may be asked for; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
}

}  // namespace weft
