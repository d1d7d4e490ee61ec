#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/sanitizer.hpp"

namespace farwire {

// Tells the processor that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A lock for the data path: inline when free, it spins briefly and then sleeps when not.
class Mutex {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]] {
      wait_and_lock();
    }
  }

  bool try_lock() {
    uint32_t expected = unlocked;
    if (!state_.compare_exchange_strong(expected, locked, std::memory_order_acquire)) return false;
    note_acquire(this);
    return true;
  }

  // For a loop that takes the lock over and over, and would otherwise starve those who wait.
  bool try_lock_unless_wanted() {
    return waiters_.load(std::memory_order_relaxed) == 0 &&
           state_.load(std::memory_order_relaxed) == unlocked && try_lock();
  }
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }

  void unlock() {
    note_release(this);
    if (state_.exchange(unlocked, std::memory_order_release) == contended) [[unlikely]] {
      wake_one();
    }
  }

 private:
  static constexpr uint32_t unlocked = 0;
  static constexpr uint32_t locked = 1;
  static constexpr uint32_t contended = 2;

  void wait_and_lock();
  void wake_one();

  std::atomic<uint32_t> state_{unlocked};
  std::atomic<uint32_t> waiters_{0};
};

using Lock = std::lock_guard<Mutex>;

}  // namespace farwire
