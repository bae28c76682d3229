#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace weft {

// Hands items from any thread to one that waits for them.
template <class Item>
class Inbox {
 public:
  void push(Item item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(std::move(item));
    filled_.notify_one();
  }

  Item pop() {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return !items_.empty(); });
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<Item> items_;
};

}  // namespace weft
