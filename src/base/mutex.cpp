#include "base/mutex.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace farwire {
namespace {

constexpr int spins_before_sleep = 100;

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  const int saved = errno;
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
  errno = saved;
}

}  // namespace

void Mutex::wait_and_lock() {
  waiters_.fetch_add(1, std::memory_order_relaxed);
  bool taken = false;
  for (int spin = 0; spin < spins_before_sleep && !taken; ++spin) {
    relax();
    taken = state_.load(std::memory_order_relaxed) == unlocked && try_lock();
  }
  if (!taken) {
    while (state_.exchange(contended, std::memory_order_acquire) != unlocked) {
      futex(state_, FUTEX_WAIT_PRIVATE, contended);
    }
    note_acquire(this);
  }
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void Mutex::wake_one() { futex(state_, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace farwire
