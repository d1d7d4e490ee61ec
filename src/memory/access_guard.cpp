#include "memory/access_guard.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "util/mutex.hpp"

namespace farwire::memory {

void nap() {
  const timespec rest{.tv_nsec = 20'000};
  syscall(SYS_nanosleep, &rest, nullptr);
}

[[gnu::noinline]] AccessGuard::Thread& AccessGuard::enlist() {
  static pthread_key_t at_thread_exit;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    pthread_key_create(&at_thread_exit, [](void* /*thread*/) {
      if (Thread* ended = std::exchange(mine_, nullptr)) ended->is_taken = false;
    });
  });

  Thread* thread = threads_;
  while (thread != nullptr && thread->is_taken.exchange(true)) thread = thread->next;
  if (thread == nullptr) {
    thread = new Thread{.next = threads_};
    while (!threads_.compare_exchange_weak(thread->next, thread)) {
    }
  }
  thread->needs_fence = !can_fence_all_threads();
  thread->id = static_cast<pid_t>(syscall(SYS_gettid));
  pthread_setspecific(at_thread_exit, thread);
  return *(mine_ = thread);
}

void AccessGuard::pause() {
  mine_->leave();
  nap();
  mine_->enter();
}

void AccessGuard::wait_for_others() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const Thread* thread = threads_; thread != nullptr; thread = thread->next) {
    if (thread == mine_ || !thread->is_taken || thread->needs_fence) continue;
    fence_all_threads();
    break;
  }
  for (const Thread* thread = threads_; thread != nullptr; thread = thread->next) {
    const uint64_t seen = thread->state.load();
    if (thread == mine_ || seen % 2 == 0) continue;
    constexpr int spins_before_naps = 200;
    for (int spins = 0; thread->state.load() == seen;) {
      spins++ < spins_before_naps ? relax() : nap();
    }
  }
}

void AccessGuard::reset_after_fork() {
  mine_ = nullptr;
  for (Thread* thread = threads_; thread != nullptr; thread = thread->next) {
    thread->state = 0;
    thread->is_taken = false;
  }
}

}  // namespace farwire::memory
