// libFuzzer's entry, for the reader that WEFT_FUZZ_TARGET names. Each may refuse its input, and do nothing else wrong.

#include <fstream>

#include "cli/local_cluster.h"
#include "cli/node_command.h"
#include "cli/planned_job.h"
#include "common/job/job_check.h"
#include "common/job/job_difference.h"
#include "common/transport/shared_memory.h"
#include "server/job_service.h"

namespace weft {
namespace {

std::filesystem::path as_file(const std::string& bytes, const char* extension = "") {
  const auto path = std::filesystem::temp_directory_path() / fmt::format("input{}", extension);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

// The first byte chooses the form. Data of a fixed shape stands in for the job's own.
void fuzz_job(const std::string& bytes) {
  static const std::vector<plan::DataShape> kShapes = [] {
    std::vector<plan::DataShape> shapes;
    for (const char* source : {"shape: [3, 12, 12] classes: 2", "shape: 6 vocabulary: 5 classes: 2 label_shape: 6"}) {
      const std::string text = fmt::format("batch_size: 1 data {{ train {{ random {{ {} }} }} }}", source);
      shapes.push_back(read_job_data(JobFile::from_text(text, "").job(), nullptr).shape);
    }
    return shapes;
  }();
  const JobFile file = JobFile::read(as_file(bytes, bytes.starts_with('{')    ? ".json"
                                                    : bytes.starts_with('\n') ? ".pb"
                                                                              : ""));
  check_job(file.job());
  const proto::Cluster& cluster = file.job().cluster();
  const plan::DataShape& shape = kShapes[!bytes.contains("embedding") ? 0 : 1];
  // Large plans are slow, and no less sound.
  if (build_graph(file.job(), shape).layers.size() * (cluster.workers() + cluster.servers()) > 500) return;
  const CheckedNet net(file.job(), shape);
  rehearse_plan(file.job(), net.graph, net.plan);
}

// The first byte chooses the source. Text that holds an "x" is a table, whose length chooses the settings.
std::string source_for(const std::string& bytes) {
  if (bytes.starts_with('\0') || bytes.starts_with('\x1F')) return R"(idx { inputs: "a" labels: "a" })";
  if (bytes.starts_with('\x93')) return R"(npy { inputs: "a" labels: "a" })";
  if (bytes.starts_with('\x89') || bytes.starts_with("\xFF\xD8"))
    return R"(images { path: "a" random_resized_crop: 5 flip: true background: 1 })";
  if (!bytes.contains('x')) return R"(text { path: "a" length: 3 })";
  const std::array settings{"", "missing: FILL", R"(missing: SKIP window { length: 2 series: "s" })",
                            R"(input { name: "c" columns: "x" categorical {} })"};
  return fmt::format(R"(csv {{ path: "a" label: "y" {} }})", settings.at(bytes.size() % settings.size()));
}

void fuzz_data(const std::string& bytes) {
  const JobFile file = JobFile::from_text("data { train { " + source_for(bytes) + " } }", "");
  // With no memory to spare, a table streams.
  const Dataset data =
      read_job_data(file.job(), [&](auto&) { return as_file(bytes); }, bytes.size() % 3 == 0 ? 0 : 1 << 30).train;
  const RandomStream luck(bytes.size(), "");
  for (int field = 0; field < std::ssize(data.fields); ++field) {
    std::vector<float> numbers(data.sample_size(field));
    for (const RandomStream* own : {&luck, static_cast<const RandomStream*>(nullptr)})
      data.read(field, data.members[data.samples() - 1], numbers, own);
    if (!all_finite(numbers)) throw std::logic_error("a sample is not finite");
  }
}

// Past the checksum, which would turn away every changed file.
void fuzz_checkpoint(const std::string& bytes) {
  static const PlannedJob kJob({.job = WEFT_SOURCE_DIR "/tests/stored/run_1/job.pbtxt"});
  const plan::Plan& plan = kJob.net.plan;
  const std::filesystem::path path = as_file(bytes);
  const stored::Checkpoint record = read_checkpoint_record(path);
  first_difference(record.job(), kJob.file.job());
  first_difference(record.data(), plan.data());
  const WeightsFile file(path, plan);
  for (const plan::Chunk& chunk : plan.chunks())
    file.read(plan, chunk, slot_count(plan, plan.buckets(chunk.bucket()).treatment()) - 1);
}

// Hands the envelope to a coordinator, to a node and to a job's channels, as their ports would.
void fuzz_wire(const std::string& bytes) {
  struct Peers {
    std::unique_ptr<Network> network = make_thread_network();
    JobService service{*network, std::filesystem::temp_directory_path() / "state", plan_for_team, log_nothing};
    DataFolder data{std::filesystem::temp_directory_path(), DataFolder::Reach::kInside};
    Node node{*network, {}, "nobody", duties_of({}, data, make_cpu_device)};
    std::unique_ptr<Port> port = network->open("fuzzer", [](auto&&...) {});
  };
  static std::optional<Peers> peers;
  static int inputs = 0;
  // Nothing empties their queues.
  if (inputs++ % 256 == 0) {
    peers.reset();
    std::filesystem::remove_all(std::filesystem::temp_directory_path() / "state");
    peers.emplace();
  }
  wire::Envelope envelope;
  if (!envelope.ParseFromString(bytes)) return;
  // These ask for gigabytes, as a holder of the secret may.
  if (envelope.has_inspection() || envelope.request().upload().offset() > (1 << 20)) return;
  if (envelope.has_member() || envelope.has_request()) envelope.set_protocol(kProtocolVersion);
  const Payload payload{std::as_bytes(std::span(bytes)), nullptr};
  for (const char* target : {"coordinator", "worker"}) peers->port->send(target, envelope, payload);
  Channels channels(*peers->port, envelope.generation(), 0, {{"a", "a"}, {"b", "b"}}, 1);
  channels.inlet({Traffic::kActivation, 0, 1});
  channels.outlet({Traffic::kActivation, 0, 1});
  channels.deliver(envelope, payload);
  if (envelope.has_shared()) SharedMemory("").get(envelope.shared());
}

}  // namespace
}  // namespace weft

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const auto kTarget = std::map<std::string, void (*)(const std::string&)>{
      {"job", weft::fuzz_job},
      {"data", weft::fuzz_data},
      {"checkpoint", weft::fuzz_checkpoint},
      {"wire", weft::fuzz_wire}}.at(secure_getenv("WEFT_FUZZ_TARGET"));
  try {
    kTarget({data, size});
  } catch (const weft::InputError&) {
    return 0;
  }
  return 0;
}
