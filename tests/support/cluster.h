#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <list>
#include <regex>

#include "tests/support/training.h"

namespace weft::test {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

struct Result {
  int status;
  std::string output, errors;
};

// A lasting cluster on loopback, through the real program.
class Cluster : public testing::Test {
 protected:
  Cluster() {
    EXPECT_EQ(Weft({"keygen", secret}).wait(), 0);
    fs::copy(in_source("tests/reference"), data);
  }

  // Returns the address that it reports.
  static std::string await_listening(const Weft& listener) {
    constexpr std::string_view kMark = "listening on ";
    EXPECT_TRUE(eventually([&] { return listener.errors().contains(kMark); })) << listener.errors();
    const std::string rest = listener.errors().substr(listener.errors().find(kMark) + kMark.size());
    return rest.substr(0, rest.find('\n'));
  }

  void start_coordinator() {
    coordinator.emplace(
        Words{"coordinator", "--listen", address, "--state", scratch / "state", "--secret-file", secret});
    address = await_listening(*coordinator);
  }

  Weft& start_node(const char* role, const std::string& folder) {
    return nodes.emplace_back(
        Words{role, "--join", address, "--data", folder, "--threads", "1", "--secret-file", secret});
  }

  void await_members(size_t count) {
    ASSERT_TRUE(eventually([&] { return status({}).at("nodes").size() == count; }));
  }

  // Two workers and a server.
  void start() {
    start_coordinator();
    for (const char* role : {"worker", "worker", "server"}) start_node(role, data);
    await_members(3);
  }

  Result ask(Words words, const std::string& secret_file = "") const {
    words.insert(words.end(), {"--to", address, "--secret-file", secret_file.empty() ? secret : secret_file});
    Weft client(words);
    const int exit_status = client.wait();
    return {exit_status, client.output(), client.errors()};
  }

  nlohmann::json status(const Words& id) const {
    Words words{"status", "--json"};
    words.insert(words.end(), id.begin(), id.end());
    return nlohmann::json::parse(ask(words).output);
  }

  // Returns its id.
  std::string submit(const std::string& setting) const {
    const Result result = ask({"submit", job, "--set", setting});
    EXPECT_EQ(result.status, 0) << result.errors;
    return result.output.substr(0, result.output.find('\n'));
  }

  std::string start_endless_job() const {
    const std::string id = submit("steps: 1000000000 cluster { timeout_seconds: 2 }");
    EXPECT_TRUE(eventually([&] { return status({id}).at("step") > 0; }));
    return id;
  }

  void await_state(const std::string& id, const char* state) const {
    EXPECT_TRUE(eventually([&] { return status({id}).at("state") == state; })) << status({id});
  }

  // Until the log has the news, and its latest team is this one, where "?" stands for an address; and the job goes on.
  void await_team(const std::string& id, const std::string& news, const std::string& team) const {
    const std::regex pattern(" on " + std::regex_replace(team, std::regex("\\?"), R"(\([^)]*\))") + "\n");
    std::string log;
    ASSERT_TRUE(eventually([&] {
      log = ask({"logs", id}).output;
      const size_t latest = log.rfind("training ");
      return latest != std::string::npos && log.rfind(news, latest) != std::string::npos &&
             std::regex_search(log.substr(latest), pattern);
    })) << log;
    const int step = status({id}).at("step");
    EXPECT_TRUE(eventually([&] { return status({id}).at("step") != step; }));
  }

  void expect_single_node_model(const std::string& folder) const {
    EXPECT_EQ(read_weights(folder + "/model.safetensors"),
              train_on_processes(job, {"cluster { workers: 2 servers: 1 }"}, /*threads=*/1).weights);
  }

  void expect_refusal(const Words& words, const std::string& message) const {
    const Result result = ask(words);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.errors, HasSubstr(message));
  }

  Scratch scratch;
  const std::string secret = scratch / "cluster.secret";
  const std::string data = scratch / "data";
  const std::string job = data + "/net.pbtxt";
  std::string address = "127.0.0.1:0";
  std::optional<Weft> coordinator;
  std::list<Weft> nodes;
};

}  // namespace weft::test
