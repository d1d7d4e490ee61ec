#include "util/mutex.hpp"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "util/sanitizer.hpp"

namespace farwire {
namespace {

// Each revocation doubles the streak that earns the bias back, up to this.
constexpr uint8_t longest_streak_log2 = 14;

std::atomic<bool> bias_allowed{false};
std::atomic<int> spins_before_sleep{0};
[[gnu::tls_model("initial-exec")]] thread_local bool is_never_favoured = false;

// None of these is a cancellation point, and they leave errno alone.
template <class... Arguments>
bool call(long number, Arguments... arguments) {
  const int saved = errno;
  const bool succeeded = syscall(number, arguments...) >= 0;
  errno = saved;
  return succeeded;
}

void sleep_while(std::atomic<uint32_t>& word, uint32_t value) {
  call(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

}  // namespace

bool can_fence_all_threads() { return bias_allowed; }

void fence_all_threads() {
  if (call(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) return;
  // A seccomp filter has come since. No store stays in a processor's buffer past a scheduler tick.
  bias_allowed = false;
  timespec rest{.tv_nsec = 20'000'000};
  for (int tries = 0; tries < 100 && !call(SYS_nanosleep, &rest, &rest);) ++tries;
}

void Mutex::allow_spinning_and_bias() {
  spins_before_sleep = 50;
  if (needs_notes()) return;  // The biased way leaves them out.
  bias_allowed = call(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}

void Mutex::never_favour_this_thread() { is_never_favoured = true; }

[[gnu::noinline]] void Mutex::wake(std::atomic<uint32_t>& word) {
  call(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
}

bool Mutex::take_state() {
  uint32_t expected = unlocked;
  return state_.load(std::memory_order_relaxed) == unlocked &&
         state_.compare_exchange_strong(expected, locked, std::memory_order_acquire);
}

[[gnu::noinline]] bool Mutex::try_lock_unbiased() {
  if (is_wanted() || !take_state()) return false;
  on_locked();
  return true;
}

bool Mutex::try_lock_without_waiting() {
  if (enter_by_bias()) return true;
  if (!take_state()) return false;
  if (biased_to_.load(std::memory_order_relaxed) != nullptr) {
    unlock_unbiased();
    return false;
  }
  on_locked();
  return true;
}

bool Mutex::lock_within(Duration patience) {
  if (holder_ == tag_of_this_thread() || (favourite_inside_ != 0 && favourite_ == this_thread())) {
    return false;
  }
  const Instant deadline = Clock::now() + patience;
  const auto wait_for = [&](auto condition) {
    const timespec rest{.tv_nsec = 20'000};
    while (!condition()) {
      if (Clock::now() > deadline) return false;
      call(SYS_nanosleep, &rest, nullptr);
    }
    return true;
  };
  ++waiters_;
  const bool taken = wait_for([&] { return take_state(); });
  --waiters_;
  if (!taken) return false;
  if (const ThreadId favourite = biased_to_.exchange(nullptr)) {
    fence_all_threads();
    if (!wait_for([&] { return favourite_inside_ == 0; })) {
      biased_to_ = favourite;
      unlock_unbiased();
      return false;
    }
  }
  on_locked();
  return true;
}

[[gnu::noinline]] void Mutex::lock_unbiased() {
  if (!take_state()) {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    bool taken = false;
    for (int spins = spins_before_sleep; spins > 0 && !taken; --spins) {
      relax();
      taken = take_state();
    }
    while (!taken && state_.exchange(contended, std::memory_order_acquire) != unlocked) {
      sleep_while(state_, contended);
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
  }
  on_locked();
}

[[gnu::noinline]] void Mutex::unlock_unbiased() {
  note_release(this);
  holder_.store(0, std::memory_order_relaxed);
  if (state_.exchange(unlocked, std::memory_order_release) == contended) wake(state_);
}

void Mutex::revoke_bias() {
  biased_to_.store(nullptr);
  fence_all_threads();
  while (favourite_inside_.load(std::memory_order_acquire) != 0) sleep_while(favourite_inside_, 1);
  if (streak_needed_log2_ < longest_streak_log2) ++streak_needed_log2_;
}

void Mutex::on_locked() {
  holder_.store(tag_of_this_thread(), std::memory_order_relaxed);
  if (biased_to_.load(std::memory_order_relaxed) != nullptr) revoke_bias();
  note_acquire(this);
  held_by_bias_ = false;
  if (favourite_ != this_thread()) {
    streak_ = 0;
    if (!has_been_biased_) favourite_ = this_thread();
  } else if (++streak_ >> streak_needed_log2_ != 0) {
    streak_ = 0;
    if (!bias_allowed || is_never_favoured) return;
    has_been_biased_ = true;
    biased_to_.store(favourite_, std::memory_order_relaxed);
  }
}

}  // namespace farwire
