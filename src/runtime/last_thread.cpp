#include "runtime/last_thread.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "host/blocked_signals.hpp"
#include "worker/wait.hpp"

namespace farwire::last_thread {
namespace {

// Nothing tells of another thread's end, so it has to be looked for.
constexpr Duration longest_pause = 500ms;

std::atomic<size_t> own_threads{0};
std::atomic<bool> has_main_ended{false};
std::atomic<bool> is_watching{false};

// The main thread still counts. A folder has two links more than it has subfolders.
size_t count_threads() {
  struct stat folder {};
  return stat("/proc/self/task", &folder) == 0 ? folder.st_nlink - 2 : SIZE_MAX;
}

void* exit_when_alone(void* /*argument*/) {
  for (Duration pause = 1ms;; pause = std::min(2 * pause, longest_pause)) {
    sleep_until(Clock::now() + pause);
    if (count_threads() <= 2 + own_threads) std::exit(0);
  }
}

void watch_if_needed() {
  if (!has_main_ended || own_threads == 0 || is_watching.exchange(true)) return;
  const host::BlockedSignals blocked;
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, exit_when_alone, nullptr) == 0) pthread_detach(thread);
}

void on_main_thread_end(void* /*value*/) {
  has_main_ended = true;
  watch_if_needed();
}

}  // namespace

void watch_main_thread() {
  if (syscall(SYS_gettid) != getpid()) return;
  own_threads = 0;
  has_main_ended = is_watching = false;
  static pthread_key_t key{};
  static const bool has_key = pthread_key_create(&key, on_main_thread_end) == 0;
  if (has_key) pthread_setspecific(key, &key);
}

void set_own_threads(size_t count) {
  own_threads = count;
  watch_if_needed();
}

}  // namespace farwire::last_thread
