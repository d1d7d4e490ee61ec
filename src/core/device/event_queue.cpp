#include "core/device/event_queue.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "worker/wait.hpp"

namespace farwire::core {

void EventDebt::wait_until_paid(const char* call) {
  wait_out(
      call,
      [&] {
        const int64_t owed = owed_;
        return owed <= 0 ? "" : fmt::format("the program to acknowledge {} event(s)", owed);
      },
      "unacknowledged-event");
  note_acquire(this);
}

Result<EventSignal> EventSignal::create() {
  auto fd = Descriptor::from(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "cannot create an eventfd");
  if (!fd) return pass_on(fd);
  fd->keep_across_fork();
  return EventSignal(std::move(*fd));
}

void EventSignal::add_token() const {
  const uint64_t one = 1;
  syscall(SYS_write, fd(), &one, sizeof one);  // write() is a cancellation point.
}

// A token that is left over is passed by in EventQueue::take.
void EventSignal::remove_token(bool has_waiter) const {
  uint64_t token = 0;
  const iovec buffer{&token, sizeof token};
  if (preadv2(fd(), &buffer, 1, -1, RWF_NOWAIT) >= 0 || errno == EAGAIN || has_waiter) return;
  // Before Linux 5.8 an eventfd has no RWF_NOWAIT.
  if (pollfd readable{fd(), POLLIN}; poll(&readable, 1, 0) == 1) wait_for_token();
}

bool EventSignal::wait_for_token() const {
  uint64_t token = 0;
  return read(fd(), &token, sizeof token) == sizeof token;
}

}  // namespace farwire::core
