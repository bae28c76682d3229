#pragma once

#include <random>

#include "common/program/program.h"
#include "tests/support/devices.h"

namespace weft::test {

// One node, on which a test runs scripts by hand. Values are always in logical, row-major order.
class Workbench {
 public:
  // Alone.
  explicit Workbench(std::unique_ptr<Device> device = make_test_device({2}));
  // Node 0 or 1 of a network. Nothing sends heartbeats unless the test does.
  Workbench(Network& network, int self, const std::function<std::string(int)>& address_of);

  // These two only before start().
  Tensor tensor(const Shape& shape, Layout layout = Layout::kRowMajor, DataType type = DataType::kFloat32);
  Program compile(Script script) { return {std::move(script), *machine_}; }
  // A tensor that outlives the script, with a copy of one that might not.
  Tensor keep(const Tensor& tensor, Script& script);

  void start() { machine_->allocate(); }
  void write(const Tensor& tensor, const std::vector<float>& values);
  std::vector<float> read(const Tensor& tensor);

  Channels& channels() { return *channels_; }
  const Port& port() const { return *port_; }
  Machine& machine() { return *machine_; }

 private:
  void connect(Network& network, int self, std::vector<Channels::Peer> peers, std::unique_ptr<Device> device);

  std::mutex mutex_;
  std::unique_ptr<Network> own_network_;
  std::unique_ptr<Channels> channels_;
  std::unique_ptr<Machine> machine_;
  std::unique_ptr<Port> port_;
};

std::vector<float> random_values(std::mt19937& random, int64_t count);

// The distance between the two over the length of `expected`. Infinite if either holds NaN, or they differ in size.
double relative_error(const std::vector<float>& actual, const std::vector<double>& expected);

// Calls body once for each vector width that this processor has, or just once for a card.
void for_each_vector_width(const std::function<void()>& body);

}  // namespace weft::test
