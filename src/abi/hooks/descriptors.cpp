// The calls with which a daemon closes all of its descriptors. They pass over the engine's, which
// stay open after the last context once there has been a QP. The program's next files would
// otherwise get those numbers, and the engine would write to them.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>

#include "abi/hook_calls.hpp"
#include "abi/interposing.hpp"

namespace farwire::hooks {
namespace {

constexpr long close_range_call = 436;  // On every architecture, and missing from old headers.

constinit abi::Next<int(int)> next_close{"close"};
constinit abi::Next<void(int)> next_closefrom{"closefrom"};
// An earlier constructor must not reach an engine that was built with a sanitizer.
constinit std::atomic<bool> may_ask_engine{false};

[[gnu::constructor]] void prepare_closes() {
  next_close.address();
  next_closefrom.address();
  may_ask_engine.store(true, std::memory_order_relaxed);
}

int first_own_descriptor(unsigned first, unsigned last) {
  return may_ask_engine.load(std::memory_order_relaxed) ? farwire_first_own_descriptor(first, last)
                                                        : -1;
}

// Calls `close_run(first, last)` for each run between the engine's descriptors, until one fails.
template <class CloseRun>
int close_around_engine(unsigned first, unsigned last, CloseRun close_run) {
  for (int own = 0; (own = first_own_descriptor(first, last)) >= 0; first = own + 1) {
    const auto kept = static_cast<unsigned>(own);
    if (kept != first && close_run(first, kept - 1) != 0) return -1;
    if (kept == last) return 0;
  }
  return close_run(first, last);
}

}  // namespace

extern "C" {

int hooks_close(int fd) {
  if (first_own_descriptor(fd, fd) < 0) return next_close(fd);
  errno = EBADF;
  return -1;
}

int hooks_close_range(unsigned first, unsigned last, int flags) {
  return close_around_engine(first, last, [&](unsigned from, unsigned to) {
    return static_cast<int>(syscall(close_range_call, from, to, flags));
  });
}

void hooks_closefrom(int first) {
  close_around_engine(std::max(first, 0), UINT_MAX, [](unsigned from, unsigned to) {
    if (syscall(close_range_call, from, to, 0) == 0) return 0;
    // Before Linux 5.9, or under a seccomp filter.
    if (to == UINT_MAX && next_closefrom.address() != nullptr) {
      next_closefrom(static_cast<int>(from));
      return 0;
    }
    const long end = to == UINT_MAX ? sysconf(_SC_OPEN_MAX) : long{to} + 1;
    for (long fd = from; fd < end; ++fd) next_close(static_cast<int>(fd));
    return 0;
  });
}

}  // extern "C"

FARWIRE_EXPORT_AS(hooks_close, close);
FARWIRE_EXPORT_AS(hooks_close_range, close_range);
FARWIRE_EXPORT_AS(hooks_closefrom, closefrom);

}  // namespace farwire::hooks
