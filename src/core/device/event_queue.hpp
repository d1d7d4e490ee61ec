#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "util/descriptor.hpp"
#include "util/error.hpp"
#include "util/mutex.hpp"
#include "util/sanitizer.hpp"

namespace farwire::core {

// The events of one object that the program has taken and not yet acknowledged.
class EventDebt {
 public:
  void incur() { ++owed_; }
  void acknowledge(unsigned count) {
    note_release(this);
    owed_ -= count;
  }
  // Blocks until nothing is owed. Hold no lock.
  void wait_until_paid(const char* call);

 private:
  std::atomic<int64_t> owed_{0};
};

// A descriptor that is readable while it holds tokens, one for each queued event.
class EventSignal {
 public:
  static Result<EventSignal> create();

  int fd() const { return fd_.get(); }
  void add_token() const;
  // It never blocks, and so can fail if another thread is in wait_for_token().
  void remove_token(bool has_waiter) const;
  // A plain read(), so O_NONBLOCK, signals, SA_RESTART and cancellation work as programs expect.
  // On failure errno says why.
  bool wait_for_token() const;

 private:
  explicit EventSignal(Descriptor fd) : fd_(std::move(fd)) {}
  Descriptor fd_;
};

// The queue behind a completion channel, a context's asynchronous events or an rdma_cm channel.
template <class Event>
class EventQueue {
 public:
  struct Entry {
    Event event;
    EventDebt* debt;  // Of the object that the event is about, if any.
  };

  explicit EventQueue(EventSignal signal) : signal_(std::move(signal)) {}
  int fd() const { return signal_.fd(); }

  void push(Event event, EventDebt* debt) {
    {
      const Lock lock(lock_);
      entries_.push_back({std::move(event), debt});
    }
    signal_.add_token();
  }

  // The only call that blocks.
  Result<Event> take() {
    while (wait_for_token()) {
      const Lock lock(lock_);
      if (entries_.empty()) continue;  // The event was withdrawn.
      Entry entry = std::move(entries_.front());
      entries_.pop_front();
      if (entry.debt != nullptr) entry.debt->incur();
      return std::move(entry.event);
    }
    return Failure(SystemError{errno, {}});  // Not a fault, so there is nothing to explain.
  }

  // Removes the queued entries that match, and returns them in order.
  template <class Predicate>
  std::vector<Entry> withdraw_if(Predicate matches) {
    const Lock lock(lock_);
    std::vector<Entry> withdrawn;
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      if (matches(*entry)) {
        withdrawn.push_back(std::move(*entry));
        entry = entries_.erase(entry);
        signal_.remove_token(waiters_ != 0);
      } else {
        ++entry;
      }
    }
    return withdrawn;
  }
  void withdraw(const EventDebt& debt) {
    withdraw_if([&](const Entry& entry) { return entry.debt == &debt; });
  }

 private:
  bool wait_for_token() {
    struct Waiter {  // The wait can be cancelled.
      ~Waiter() { --count; }
      std::atomic<int>& count;
    };
    {
      const Lock lock(lock_);
      ++waiters_;
    }
    const Waiter waiter{waiters_};
    return signal_.wait_for_token();
  }

  EventSignal signal_;
  Mutex lock_;
  std::atomic<int> waiters_{0};  // It rises only under the lock.
  std::deque<Entry> entries_;
};

}  // namespace farwire::core
