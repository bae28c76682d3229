#include "worker/data/loader.h"

#include <numeric>

#include "worker/data/spread.h"

namespace weft {
namespace {

constexpr int64_t kLargeBatchBytes = int64_t{1} << 20;
// Worth starting threads for.
constexpr size_t kManyNumbers = size_t{1} << 21;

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
  const int64_t batch_bytes = std::reduce(sizes.begin(), sizes.end());
  hurries_ = device.is_card() && batch_bytes >= kLargeBatchBytes;
  // One that hurries has a batch in use, one on its way and one in the making.
  ring_.resize(settings.batches.size() > 1 ? std::max<int64_t>(ring_size(batch_bytes), hurries_ ? 3 : 2) : 2);
  for (Batch& batch : ring_) {
    for (const int64_t bytes : sizes) {
      batch.feeds.push_back(hurries_ ? batch.docks.emplace_back(device.open_dock(bytes))->memory()
                                     : device.allocate_staging(bytes));
    }
    batch.counts.resize(settings.counters.size());
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      gather_all(stop);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
      changed_.notify_all();
    }
  });
}

const Loader::Batch& Loader::next() {
  std::unique_lock lock(mutex_);
  ++taken_;
  if (gathered_ - taken_ < std::ssize(ring_) / 2) changed_.notify_all();
  changed_.wait(lock, [&] { return gathered_ >= taken_ || failure_; });
  if (gathered_ < taken_) std::rethrow_exception(failure_);
  return ring_[(taken_ - 1) % ring_.size()];
}

void Loader::send_ahead() {
  if (!hurries_) return;
  std::unique_lock lock(mutex_);
  if (gathered_ == taken_) return;
  lock.unlock();
  for (const auto& dock : ring_[taken_ % ring_.size()].docks) dock->send_ahead();
}

Samples Loader::order_of(int64_t epoch) const {
  if (settings_.order == Order::kInStreams) return data_.members.in_streams(settings_.batch_size);
  return settings_.order == Order::kShuffled
             ? data_.members.shuffled({settings_.seed, "sample order", static_cast<uint64_t>(epoch)})
             : data_.members;
}

void Loader::gather_all(const std::stop_token& stop) {
  const int64_t batches_per_epoch = ceil_div(data_.samples(), settings_.batch_size);
  Samples order;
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
    gather(order.part({first, std::min(first + settings_.batch_size, data_.samples())}).list(),
           number / batches_per_epoch, ring_[index % ring_.size()]);
    lock.lock();
    ++gathered_;
    changed_.notify_all();
  }
}

void Loader::gather(std::span<const int64_t> samples, int64_t epoch, Batch& batch) {
  batch.samples = std::ssize(samples);
  const RandomStream luck(settings_.seed, "augmentation", epoch);
  for (size_t i = 0; i < batch.feeds.size(); ++i)
    gather(settings_.feeds[i], samples, data_.augments ? &luck : nullptr, batch.feeds[i].get());
  for (size_t i = 0; i < batch.counts.size(); ++i) batch.counts[i] = count(settings_.counters[i], samples);
}

void Loader::gather(const Feed& feed, std::span<const int64_t> samples, const RandomStream* luck, std::byte* to) {
  own_.clear();
  for (int64_t row = 0; row < std::ssize(samples); ++row) {
    if (feed.rows.contains(row % settings_.micro_batch_size)) own_.push_back(samples[row]);
  }
  // The mask is made from the first field.
  const FieldReader& reader = *data_.fields[feed.field < std::ssize(data_.fields) ? feed.field : 0].reader;
  for (const int64_t sample : own_) reader.prefetch(sample);
  const auto size = static_cast<size_t>(data_.sample_size(feed.field));
  const auto read = [&](int64_t row) {
    if (feed.ids)
      return data_.read(feed.field, own_[row], std::span(reinterpret_cast<int32_t*>(to) + row * size, size));
    data_.read(feed.field, own_[row], std::span(reinterpret_cast<float*>(to) + row * size, size), luck);
  };
  if (reader.is_slow() || (hurries_ && own_.size() * size >= kManyNumbers))
    return spread_over_cores(std::ssize(own_), read);
  for (int64_t row = 0; row < std::ssize(own_); ++row) read(row);
}

double Loader::count(const Counter& counter, std::span<const int64_t> samples) {
  if (!counter.classes) return static_cast<double>(std::ssize(samples) * data_.sample_size(counter.field));
  labels_.resize(data_.sample_size(counter.field));
  for (const int64_t sample : samples) data_.fields[counter.field].reader->prefetch(sample);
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
