#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "util/spin.hpp"
#include "util/thread_safety.hpp"
#include "util/time.hpp"

namespace farwire {

// A full fence in every thread of the process, by membarrier(2). Other threads may leave out the
// fence that it pairs with if they have seen can_fence_all_threads(), after
// allow_spinning_and_bias().
void fence_all_threads();
bool can_fence_all_threads();

// A lock for the data path. It spins briefly and then sleeps.
//
// A message passes six locks, and two atomic instructions for each would cost more than the rest
// of its way. So a lock that one thread keeps taking becomes biased to it: that thread then enters
// and leaves with plain stores, and any other pays for a membarrier(2) to take the bias away.
class CAPABILITY("mutex") Mutex {
 public:
  // No lock spins or is biased before this has been called. The bias needs the kernel's help too.
  static void allow_spinning_and_bias();
  // For a thread that only stands in for others.
  static void never_favour_this_thread();

  void lock() ACQUIRE() UNCHECKED_LOCKING {
    if (!enter_by_bias()) lock_unbiased();
  }

  // For a loop that takes the lock over and over, and would otherwise starve those who wait.
  bool try_lock_unless_wanted() TRY_ACQUIRE(true) { return enter_by_bias() || try_lock_unbiased(); }
  // It does not even wait to take a bias away.
  bool try_lock_without_waiting() TRY_ACQUIRE(true);
  // For a signal handler. It fails at once if the thread that it has interrupted holds the lock.
  bool lock_within(Duration patience) TRY_ACQUIRE(true);
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }

  void unlock() RELEASE() UNCHECKED_LOCKING {
    if (held_by_bias_) [[likely]] {
      leave_by_bias();
    } else {
      unlock_unbiased();
    }
  }

 private:
  using ThreadId = const void*;
  static constexpr uint32_t unlocked = 0;
  static constexpr uint32_t locked = 1;
  static constexpr uint32_t contended = 2;

  static ThreadId this_thread() { return __builtin_thread_pointer(); }
  // Never 0. Threads' stacks are more than a page apart.
  static uint32_t tag_of_this_thread() {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(this_thread()) >> 11) | 1;
  }

  // Each of these stores and then loads, as revoke_bias() does the other way round. Its membarrier
  // stands for the fence that they leave out.
  bool enter_by_bias() {
    if (biased_to_.load(std::memory_order_relaxed) != this_thread()) return false;
    favourite_inside_.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (biased_to_.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
      leave_by_bias();
      return false;
    }
    held_by_bias_ = true;
    return true;
  }
  void leave_by_bias() {
    favourite_inside_.store(0, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (biased_to_.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
      wake(favourite_inside_);
    }
  }

  bool take_state();
  void lock_unbiased();
  bool try_lock_unbiased();
  void unlock_unbiased();
  void on_locked();
  void revoke_bias();
  static void wake(std::atomic<uint32_t>& word);

  std::atomic<ThreadId> biased_to_{nullptr};
  std::atomic<uint32_t> favourite_inside_{0};
  std::atomic<uint32_t> state_{unlocked};
  std::atomic<uint32_t> waiters_{0};
  std::atomic<uint32_t> holder_{0};  // The tag of a thread that holds it without the bias.

  // The lock guards the rest.
  bool held_by_bias_ = false;
  bool has_been_biased_ = false;
  uint8_t streak_needed_log2_ = 8;
  uint32_t streak_ = 0;
  // Once biased, always the same thread: it could be just about to write favourite_inside_.
  ThreadId favourite_ = nullptr;
};

class SCOPED_CAPABILITY Lock {
 public:
  explicit Lock(Mutex& mutex) ACQUIRE(mutex) : mutex_(mutex) { mutex_.lock(); }
  Lock(Mutex& mutex, std::adopt_lock_t /*tag*/) REQUIRES(mutex) : mutex_(mutex) {}
  ~Lock() RELEASE() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace farwire
