#pragma once

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

namespace behaviour {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The limit on any one wait. Only a failing test reaches it, even on an emulated CPU.
inline constexpr std::chrono::milliseconds patience = 20s;

// As a default argument, the place of the call, so that a failure names the test's own line.
struct Here {
  explicit Here(const char* caller_file = __builtin_FILE(), int caller_line = __builtin_LINE())
      : file(caller_file), line(caller_line) {}
  const char* file;
  int line;
};

// Ends a process of the test whose failure is already reported.
struct Abandoned : std::exception {};

[[noreturn]] void fail(const std::string& what, Here here = Here());

// For steps that a test builds on. `result` is 0, an errno, or -1 with errno set.
void check(int result, Here here = Here());

template <class T>
T* check(T* made, Here here = Here()) {
  check(made == nullptr ? -1 : 0, here);
  return made;
}

// The errno of a call that returns 0 or -1, or a pointer. It is 0 if the call succeeded.
int error_of(long result);
int error_of(const void* made);

using Condition = std::function<bool()>;

// Sleeps between tries, and fails the test when `limit` has passed.
void wait_until(const Condition& done, Here here = Here(), Clock::duration limit = patience);
// Never leaves the CPU, like a program that watches its own memory.
void spin_until(const Condition& done, Here here = Here());
// For rules that say that something does not happen, where no later event can prove it.
bool stays_true(const Condition& condition, Clock::duration period = 20ms);

bool is_readable(int fd, std::chrono::milliseconds wait = 0ms);
bool epoll_reports(int fd, std::chrono::milliseconds wait = 0ms);
void set_nonblocking(int fd);

}  // namespace behaviour
