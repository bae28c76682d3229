#include <map>
#include <mutex>
#include <shared_mutex>

#include "common/transport/port.h"
#include "proto/wire.pb.h"

namespace weft {
namespace {

struct Directory {
  // Held while a receiver runs, so that closing a port waits for it.
  std::shared_mutex mutex;
  std::map<std::string, Receiver> receivers;
};

class ThreadPort final : public Port {
 public:
  ThreadPort(Directory& directory, std::string name, Receiver receiver)
      : directory_(directory), name_(std::move(name)) {
    const std::unique_lock lock(directory_.mutex);
    directory_.receivers.emplace(name_, std::move(receiver));
  }

  ~ThreadPort() override {
    const std::unique_lock lock(directory_.mutex);
    directory_.receivers.erase(name_);
  }

  const std::string& address() const override { return name_; }

  void send(const std::string& address, const wire::Envelope& envelope, Payload payload) override {
    const std::shared_lock lock(directory_.mutex);
    const auto found = directory_.receivers.find(address);
    if (found != directory_.receivers.end()) found->second(envelope, std::move(payload));
  }

 private:
  Directory& directory_;
  std::string name_;
};

class ThreadNetwork final : public Network {
 public:
  std::unique_ptr<Port> open(const std::string& name, Receiver receiver) override {
    return std::make_unique<ThreadPort>(directory_, name, std::move(receiver));
  }

 private:
  Directory directory_;
};

}  // namespace

std::unique_ptr<Network> make_thread_network() { return std::make_unique<ThreadNetwork>(); }

}  // namespace weft
