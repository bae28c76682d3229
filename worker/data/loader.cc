#include "worker/data/loader.h"

#include <numeric>

#include "common/random.h"

namespace weft {
namespace {

// Small batches are gathered several at a time, because each waking of the loader interrupts a compute thread.
int64_t ring_size(int64_t batch_bytes) {
  constexpr int64_t kRingBytes = int64_t{4} << 20;
  return std::clamp<int64_t>(kRingBytes / std::max<int64_t>(batch_bytes, 1), 2, 64);
}

std::vector<int64_t> file_order(int64_t samples) {
  std::vector<int64_t> order(samples);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

// std::shuffle may give another order under another standard library.
std::vector<int64_t> shuffled_order(int64_t samples, uint64_t seed, int64_t epoch) {
  std::vector<int64_t> order = file_order(samples);
  const RandomStream stream(seed, "sample order", epoch);
  for (int64_t i = samples - 1; i > 0; --i) std::swap(order[i], order[stream.below(i, i + 1)]);
  return order;
}

Loader::Loader(const Dataset& data, const Settings& settings, Device& device) : data_(data), settings_(settings) {
  const int64_t input_bytes = settings.input_rows.size() * data.sample_size() * int64_t{sizeof(float)};
  const int64_t label_bytes = settings.label_rows.size() * data.labels_per_sample() * int64_t{sizeof(int32_t)};
  ring_.resize(ring_size(input_bytes + label_bytes));
  for (Batch& batch : ring_) {
    batch.inputs = device.allocate_staging(input_bytes);
    batch.labels = device.allocate_staging(label_bytes);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { gather_all(stop); });
}

const Loader::Batch& Loader::next() {
  std::unique_lock lock(mutex_);
  ++taken_;
  if (gathered_ - taken_ < std::ssize(ring_) / 2) changed_.notify_all();
  changed_.wait(lock, [&] { return gathered_ >= taken_; });
  return ring_[(taken_ - 1) % ring_.size()];
}

void Loader::gather_all(const std::stop_token& stop) {
  const int64_t batches_per_epoch = ceil_div(data_.samples(), settings_.batch_size);
  std::vector<int64_t> order = file_order(data_.samples());
  for (int64_t index = 0; index < settings_.batches; ++index) {
    const int64_t first = index % batches_per_epoch * settings_.batch_size;
    if (first == 0 && settings_.shuffle_seed) {
      order = shuffled_order(data_.samples(), *settings_.shuffle_seed, index / batches_per_epoch);
    }
    std::unique_lock lock(mutex_);
    // The batch taken last is still in use.
    changed_.wait(lock, stop, [&] { return index - (taken_ - 1) < std::ssize(ring_); });
    if (stop.stop_requested()) return;
    lock.unlock();
    gather(std::span(order).subspan(first, std::min(settings_.batch_size, data_.samples() - first)),
           ring_[index % ring_.size()]);
    lock.lock();
    ++gathered_;
    changed_.notify_all();
  }
}

void Loader::gather(std::span<const int64_t> samples, Batch& batch) const {
  const int64_t sample_size = data_.sample_size();
  const int64_t label_count = data_.labels_per_sample();
  auto* inputs = reinterpret_cast<float*>(batch.inputs.get());
  auto* labels = reinterpret_cast<int32_t*>(batch.labels.get());
  batch.samples = std::ssize(samples);
  batch.targets = 0;
  for (int64_t row = 0; row < batch.samples; ++row) {
    const std::span own_labels = std::span(data_.labels).subspan(samples[row] * label_count, label_count);
    batch.targets += label_count - std::ranges::count(own_labels, -1);
    if (settings_.label_rows.contains(row)) labels = std::ranges::copy(own_labels, labels).out;
    if (settings_.input_rows.contains(row)) {
      data_.inputs.read(samples[row] * sample_size, {inputs, static_cast<size_t>(sample_size)}, data_.scale);
      inputs += sample_size;
    }
  }
}

}  // namespace weft
