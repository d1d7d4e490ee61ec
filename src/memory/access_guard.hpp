#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "util/mapping.hpp"

namespace farwire::memory {

// Keeps registered memory in place while this thread touches it: make one, then check the region,
// then copy. A thread that is about to unmap pages marks their regions, and then waits for the
// guards that were there before, as in RCU. Guards may nest.
//
// The waiting thread may hold any lock of the program's, so do not block under a guard.
class AccessGuard {
 public:
  AccessGuard() : thread_(current()), is_outermost_(!thread_.is_inside()) {
    if (is_outermost_) thread_.enter();
  }
  ~AccessGuard() {
    if (is_outermost_) thread_.leave();
  }
  AccessGuard(const AccessGuard&) = delete;
  AccessGuard& operator=(const AccessGuard&) = delete;

  // Under a guard: lets a waiting thread past for a moment. What was checked under this thread's
  // guards must be checked again.
  static void pause();
  // Returns once every other thread has left the guard that it was under. It allocates nothing.
  static void wait_for_others();
  // gettid(2), without the system call.
  static pid_t thread_id() { return current().id; }
  static void reset_after_fork();

 private:
  struct alignas(cache_line) Thread {
    std::atomic<uint64_t> state{0};  // Counts entries and exits, so it is odd under a guard.
    std::atomic<bool> needs_fence{false};
    std::atomic<bool> is_taken{true};
    pid_t id = 0;
    Thread* next = nullptr;

    bool is_inside() const { return state.load(std::memory_order_relaxed) % 2 != 0; }
    void leave() {
      state.store(state.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
    // Where the waiter can call membarrier(2), that stands for the fence.
    void enter() {
      state.store(state.load(std::memory_order_relaxed) + 1, std::memory_order_release);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (needs_fence.load(std::memory_order_relaxed)) [[unlikely]] {
        std::atomic_thread_fence(std::memory_order_seq_cst);
      }
    }
  };

  static Thread& current() { return mine_ != nullptr ? *mine_ : enlist(); }
  [[gnu::cold]] static Thread& enlist();

  [[gnu::tls_model("initial-exec")]] static inline thread_local Thread* mine_ = nullptr;
  static inline std::atomic<Thread*> threads_{nullptr};  // None is ever freed.

  Thread& thread_;
  bool is_outermost_;
};

// A short sleep that is no cancellation point.
void nap();

}  // namespace farwire::memory
