#include "harness/check.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

#include "harness/device.hpp"

namespace behaviour {

void fail(const std::string& what, Here here) {
  ADD_FAILURE_AT(here.file, here.line) << what;
  throw Abandoned();
}

void check(int result, Here here) {
  if (result != 0) fail(std::generic_category().message(result < 0 ? errno : result), here);
}

int error_of(long result) { return result < 0 ? errno : 0; }

int error_of(const void* made) { return made == nullptr ? errno : 0; }

void wait_until(const Condition& done, Here here, Clock::duration limit) {
  const auto start = Clock::now();
  while (!done()) {
    const auto waited = Clock::now() - start;
    if (waited > limit) fail("timed out", here);
    if (waited > 50us) std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, 2ms));
  }
}

void spin_until(const Condition& done, Here here) {
  const auto deadline = Clock::now() + patience + stop_time({});
  for (unsigned tries = 1; !done(); ++tries) {
    if (tries % 4096 == 0 && Clock::now() > deadline) fail("timed out", here);
  }
}

bool stays_true(const Condition& condition, Clock::duration period) {
  const auto end = Clock::now() + period;
  while (Clock::now() < end) {
    if (!condition()) return false;
    std::this_thread::sleep_for(1ms);
  }
  return condition();
}

bool is_readable(int fd, std::chrono::milliseconds wait) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(wait.count()))) == 1;
}

bool epoll_reports(int fd, std::chrono::milliseconds wait) {
  const int set = epoll_create1(EPOLL_CLOEXEC);
  epoll_event event{.events = EPOLLIN};
  check(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
  const auto ready = TEMP_FAILURE_RETRY(epoll_wait(set, &event, 1, static_cast<int>(wait.count())));
  close(set);
  return ready == 1;
}

void set_nonblocking(int fd) { check(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK)); }

}  // namespace behaviour
