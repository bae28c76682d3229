#include "worker/data/loader.h"

#include <numeric>

#include "worker/data/sample_order.h"

namespace weft {
namespace {

// Small batches are gathered several at a time, because each waking of the loader interrupts a compute thread.
int64_t ring_size(int64_t batch_bytes) {
  constexpr int64_t kRingBytes = int64_t{4} << 20;
  return std::clamp<int64_t>(kRingBytes / std::max<int64_t>(batch_bytes, 1), 2, 64);
}

}  // namespace

Loader::Loader(const Dataset& data, const Settings& settings, Device& device) : data_(data), settings_(settings) {
  std::vector<int64_t> sizes;
  for (const Feed& feed : settings.feeds) {
    const int64_t rows = ceil_div(settings.batch_size, settings.micro_batch_size) * feed.rows.size();
    sizes.push_back(rows * data.sample_size(feed.field) * int64_t{sizeof(float)});
  }
  ring_.resize(ring_size(std::reduce(sizes.begin(), sizes.end())));
  for (Batch& batch : ring_) {
    for (const int64_t bytes : sizes) batch.feeds.push_back(device.allocate_staging(bytes));
    batch.counts.resize(settings.counters.size());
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

std::vector<int64_t> Loader::order_of(int64_t epoch) const {
  if (settings_.order == Order::kInStreams) return in_streams(data_.members, settings_.batch_size);
  std::vector<int64_t> order = data_.members;
  if (settings_.order == Order::kShuffled) shuffle(order, RandomStream(settings_.seed, "sample order", epoch));
  return order;
}

void Loader::gather_all(const std::stop_token& stop) {
  const int64_t batches_per_epoch = ceil_div(data_.samples(), settings_.batch_size);
  std::vector<int64_t> order;
  for (int64_t index = 0; index * settings_.stride < settings_.batches.size(); ++index) {
    const int64_t number = settings_.batches.begin + index * settings_.stride;
    const int64_t first = number % batches_per_epoch * settings_.batch_size;
    if (index == 0 || number % batches_per_epoch < settings_.stride) order = order_of(number / batches_per_epoch);
    std::unique_lock lock(mutex_);
    // The batch taken last is still in use.
    changed_.wait(lock, stop, [&] { return index - (taken_ - 1) < std::ssize(ring_); });
    if (stop.stop_requested()) return;
    lock.unlock();
    ring_[index % ring_.size()].begins_epoch = first == 0;
    gather(std::span(order).subspan(first, std::min(settings_.batch_size, data_.samples() - first)),
           ring_[index % ring_.size()]);
    lock.lock();
    ++gathered_;
    changed_.notify_all();
  }
}

void Loader::gather(std::span<const int64_t> samples, Batch& batch) {
  batch.samples = std::ssize(samples);
  for (size_t i = 0; i < batch.counts.size(); ++i) batch.counts[i] = count(settings_.counters[i], samples);
  for (size_t i = 0; i < batch.feeds.size(); ++i) {
    const Feed& feed = settings_.feeds[i];
    const auto size = static_cast<size_t>(data_.sample_size(feed.field));
    std::byte* to = batch.feeds[i].get();
    for (int64_t row = 0; row < batch.samples; ++row) {
      if (!feed.rows.contains(row % settings_.micro_batch_size)) continue;
      if (feed.ids) {
        data_.read(feed.field, samples[row], std::span(reinterpret_cast<int32_t*>(to), size));
      } else {
        data_.read(feed.field, samples[row], std::span(reinterpret_cast<float*>(to), size));
      }
      to += size * sizeof(float);
    }
  }
}

double Loader::count(const Counter& counter, std::span<const int64_t> samples) {
  if (!counter.classes) return static_cast<double>(std::ssize(samples) * data_.sample_size(counter.field));
  labels_.resize(data_.sample_size(counter.field));
  double total = 0;
  for (const int64_t sample : samples) {
    data_.read(counter.field, sample, labels_);
    for (const int32_t label : labels_) {
      if (label >= 0) total += counter.class_weights.empty() ? 1 : counter.class_weights[label];
    }
  }
  return total;
}

}  // namespace weft
