#pragma once

#include <string>
#include <thread>

#include "util/backoff.hpp"
#include "util/findings.hpp"
#include "util/log.hpp"
#include "worker/worker.hpp"

// The ways in which a verb waits. None may be used under a worker's lock.
namespace farwire {

inline void sleep_until(Instant time) EXCLUDES(worker_lock) { std::this_thread::sleep_until(time); }

// Blocks while `obstacle()` names something, and says what if that goes on for seconds: as a
// finding of this kind, if it is the program's own doing.
template <class Obstacle>
void wait_out(const char* call, Obstacle obstacle, std::string_view mistake = {})
    EXCLUDES(worker_lock) {
  Backoff backoff;
  bool told = false;
  for (std::string what = obstacle(); !what.empty(); what = obstacle()) {
    const Instant now = Clock::now();
    if (!told && backoff.waited(now) > 2s) {
      mistake.empty() ? warn("{} is waiting for {}", call, what)
                      : explain_call(mistake, "{} is waiting for {}", call, what);
      told = true;
    }
    sleep_until(backoff.next_look(now));
  }
}

// What a step under the lock fails with where it would have to wait for another process. It has
// changed nothing, and sees to its own time limit.
inline Failure not_yet() { return Failure(SystemError{EINPROGRESS, {}}); }

template <class T>
bool is_not_yet(const Result<T>& result) {
  return !result && result.error().code == EINPROGRESS;
}

// Repeats `attempt`, which takes the lock itself, for as long as it gives not_yet().
template <class Attempt>
auto until_settled(Attempt attempt) EXCLUDES(worker_lock) {
  for (Backoff backoff;; sleep_until(backoff.next_look(Clock::now()))) {
    if (auto result = attempt(); !is_not_yet(result)) return result;
  }
}

}  // namespace farwire
