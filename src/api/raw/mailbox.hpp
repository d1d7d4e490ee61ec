#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "api/support.hpp"

namespace farwire::detail {

// Takes things from the library's thread to a program's, which may wait for them or poll a
// descriptor.
template <class T>
class Mailbox {
 public:
  static constexpr size_t capacity = 128;

  // Drops the item if the mailbox is full or closed.
  void put(T item) {
    const std::lock_guard lock(lock_);
    if (is_closed_ || items_.size() == capacity) return;
    items_.push_back(std::move(item));
    announce();
  }
  // Empty if the deadline came first, or if the mailbox is closed.
  std::optional<T> take(Instant deadline) {
    std::unique_lock lock(lock_);
    wait_until(changed_, lock, deadline, [&] { return has_news(); });
    if (items_.empty()) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    announce();
    return item;
  }
  void close() {
    std::deque<T> unwanted;
    const std::lock_guard lock(lock_);
    is_closed_ = true;
    items_.swap(unwanted);
    announce();
  }

  bool is_closed() const { return is_closed_; }
  // Whether take() would return at once. The descriptor is readable just as long.
  bool has_news() const { return has_news_; }
  int descriptor() const { return flag_.descriptor(); }

 private:
  void announce() {
    has_news_ = is_closed_ || !items_.empty();
    flag_.set(has_news_);
    changed_.notify_all();
  }

  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<T> items_;
  std::atomic<bool> is_closed_{false}, has_news_{false};
  Flag flag_;
};

}  // namespace farwire::detail
