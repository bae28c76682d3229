// Who may do what on a lasting cluster.
#include <random>

#include "common/error.h"
#include "common/job/job_file.h"
#include "common/transport/client.h"
#include "common/transport/sockets.h"
#include "tests/support/cluster.h"

namespace weft::test {
namespace {

TEST_F(Cluster, WithoutTheSecretNothingJoinsReadsSubmitsOrCancels) {
  start();
  const std::string id = start_endless_job();
  const std::string other = scratch / "other.secret";
  ASSERT_EQ(Weft({"keygen", other}).wait(), 0);
  const std::string why = "its cluster secret is not the one in " + other;
  for (const Words& words :
       {Words{"status"}, {"submit", job}, {"logs", id}, {"cancel", id}, {"fetch", id, "--out", scratch / "x"}}) {
    const Result result = ask(words, other);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.errors, HasSubstr(why));
    EXPECT_EQ(result.output, "");
  }
  Weft stranger({"worker", "--join", address, "--secret-file", other});
  EXPECT_EQ(stranger.wait(), 2);
  EXPECT_THAT(stranger.errors(), HasSubstr(why));

  // The listener's public key is not enough.
  Secret partial = Secret::read(secret);
  partial.dialler = Secret::read(other).dialler;
  wire::Request cancel;
  cancel.set_cancel(1);
  Client client(Endpoint::parse(address, {}), partial);
  EXPECT_THAT([&] { client.ask(cancel); }, ThrowsMessage<InputError>(HasSubstr("refused the connection")));

  EXPECT_EQ(status({}).at("nodes").size(), 3);
  EXPECT_EQ(status({}).at("jobs").size(), 1);
  EXPECT_EQ(status({id}).at("state"), "running");
}

TEST_F(Cluster, ASecretIsPrivateNeverOverwrittenAndSurvivesCopyAndPaste) {
  EXPECT_EQ(fs::status(secret).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  std::string text = read_file(secret);
  EXPECT_EQ(Weft({"keygen", secret}).wait(), 2);
  EXPECT_EQ(read_file(secret), text);
  text.pop_back();
  EXPECT_EQ(Secret::read(scratch.write("pasted", "\xEF\xBB\xBF " + text + "\r\n\r\n")).dialler.secret_key,
            Secret::read(secret).dialler.secret_key);
  EXPECT_THROW(Secret::read(scratch.write("short", text.substr(0, text.size() - 2))), InputError);
  EXPECT_THROW(Secret::read(scratch.write("empty", "")), InputError);
}

TEST_F(Cluster, MalformedFramesDoNoHarm) {
  start();
  const std::string id = start_endless_job();
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  zmq::context_t context;
  const nlohmann::json members = status({}).at("nodes");
  for (const std::string& target : Words{address, members[0].at("address"), members[2].at("address")}) {
    for (const bool has_secret : {false, true}) {
      zmq::socket_t socket = make_socket(context, zmq::socket_type::dealer);
      if (has_secret) dial_with(Secret::read(secret), socket);
      socket.connect("tcp://" + target);
      for (int frame = 0; frame < 500; ++frame) {
        std::string bytes(random() % 40, '\0');
        std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
        socket.send(zmq::buffer(bytes),
                    zmq::send_flags::dontwait | (frame % 5 == 0 ? zmq::send_flags::sndmore : zmq::send_flags::none));
      }
      socket.set(zmq::sockopt::linger, has_secret ? 5000 : 100);
    }
  }
  context.close();
  await_team(id, "", "worker 0 ?, worker 1 ?, server 0 ?");
  EXPECT_THAT(ask({"logs", id}).output, testing::Not(HasSubstr("recovering")));
}

TEST_F(Cluster, AnotherProtocolVersionIsRefusedByName) {
  start_coordinator();
  Client client(Endpoint::parse(address, {}), Secret::read(secret), 99);
  wire::Request hello;
  hello.mutable_hello();
  EXPECT_THAT([&] { client.ask(hello); },
              ThrowsMessage<InputError>(HasSubstr("protocol version 99, but the coordinator speaks version 2")));
}

TEST_F(Cluster, AJobReadsOnlyUnderTheDataFolderAndAClientOnlyItsRunsFiles) {
  start();
  fs::copy(data + "/inputs.npy", scratch / "private.npy");
  fs::create_symlink(scratch / "private.npy", data + "/link.npy");
  for (const std::string& path :
       Words{scratch / "private.npy", "../private.npy", "link.npy", "../absent.npy", "absent/../link.npy"}) {
    const Result result =
        ask({"submit", job, "--set", fmt::format(R"(data {{ train {{ npy {{ inputs: "{}" }} }} }})", path)});
    EXPECT_EQ(result.status, 2) << path;
    EXPECT_THAT(result.errors,
                HasSubstr(path == "absent/../link.npy" ? "No such file" : "outside this node's data folder"));
  }

  // A client of one's own skips the command's checks.
  Client client(Endpoint::parse(address, {}), Secret::read(secret));
  wire::Request request;
  *request.mutable_submit()->mutable_job() = JobFile::read(job).job();
  request.mutable_submit()->mutable_job()->mutable_init()->set_file(data + "/start.safetensors");
  EXPECT_THAT([&] { client.ask(request); }, ThrowsMessage<InputError>(HasSubstr("no weights were uploaded")));
  ASSERT_EQ(ask({"submit", job, "--wait"}).status, 0);
  request.mutable_read()->set_job(1);
  request.mutable_read()->set_file("../../../../cluster.secret");
  EXPECT_THAT([&] { client.ask(request); }, ThrowsMessage<InputError>(HasSubstr("has no file")));
}

}  // namespace
}  // namespace weft::test
