#include "tests/support/workbench.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>

#include "proto/wire.pb.h"

namespace weft::test {
namespace {

int64_t stored_position(const Tensor& tensor, int64_t logical) {
  int64_t position = 0;
  for (size_t dim = tensor.shape().size(); dim-- > 0;) {
    position += logical % tensor.size(dim) * tensor.strides()[dim];
    logical /= tensor.size(dim);
  }
  return position;
}

}  // namespace

Workbench::Workbench(std::unique_ptr<Device> device) : own_network_(make_thread_network()) {
  connect(*own_network_, 0, {{"node0", "node0"}}, std::move(device));
}

Workbench::Workbench(Network& network, int self, const std::function<std::string(int)>& address_of) {
  connect(network, self, {{"node0", address_of(0)}, {"node1", address_of(1)}}, make_test_device({1}));
}

void Workbench::connect(Network& network, int self, std::vector<Channels::Peer> peers, std::unique_ptr<Device> device) {
  port_ = network.open(peers[self].name, [this](const wire::Envelope& envelope, Payload payload) {
    const std::scoped_lock lock(mutex_);
    channels_->deliver(envelope, std::move(payload));
  });
  const std::scoped_lock lock(mutex_);
  channels_ = std::make_unique<Channels>(*port_, 1, self, std::move(peers), /*timeout_seconds=*/1);
  machine_ = std::make_unique<Machine>(std::move(device), *channels_);
}

Tensor Workbench::tensor(const Shape& shape, Layout layout, DataType type) {
  return Tensor(shape, layout, type).moved_to(machine_->arena().reserve(shape));
}

Tensor Workbench::keep(const Tensor& tensor, Script& script) {
  Tensor copy = this->tensor(tensor.shape(), Layout::kRowMajor, tensor.type());
  script.emplace_back(op::Copy{copy, tensor});
  return copy;
}

void Workbench::write(const Tensor& tensor, const std::vector<float>& values) {
  std::vector<float> stored(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const float value = values.at(i);
    stored[stored_position(tensor, i)] =
        tensor.type() == DataType::kInt32 ? std::bit_cast<float>(static_cast<int32_t>(value)) : value;
  }
  machine_->device().upload(tensor, stored.data());
  machine_->device().synchronize();
}

std::vector<float> Workbench::read(const Tensor& tensor) {
  std::vector<float> stored(tensor.count());
  machine_->device().download(stored.data(), tensor);
  machine_->device().synchronize();
  std::vector<float> values(stored.size());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = stored[stored_position(tensor, i)];
  return values;
}

std::vector<float> random_values(std::mt19937& random, int64_t count) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return values;
}

double relative_error(const std::vector<float>& actual, const std::vector<double>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(actual[i] - expected[i], 2);
    length += std::pow(expected[i], 2);
  }
  if (difference == 0) return 0;
  return std::isnan(difference) ? INFINITY : std::sqrt(difference / length);
}

void for_each_vector_width(const std::function<void()>& body) {
  if (tests_a_card()) return body();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace weft::test
