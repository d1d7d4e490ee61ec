// The calls of rsockets that lead to the engine, and those that are other forms of them.

#include <fcntl.h>
#include <rdma/rsocket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>

#include "abi/engine_calls.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

#define FARWIRE_CALL FARWIRE_FORWARD
#include "abi/rsocket/calls.inc"

namespace {

msghdr message_of(const iovec* parts, int count) {
  return {.msg_iov = const_cast<iovec*>(parts), .msg_iovlen = static_cast<size_t>(count)};
}

ssize_t receive(int fd, const iovec* parts, int count, int flags) {
  msghdr message = message_of(parts, count);
  return farwire_traced_rrecvmsg(fd, &message, flags);
}

ssize_t transmit(int fd, const iovec* parts, int count, int flags) {
  const msghdr message = message_of(parts, count);
  return farwire_traced_rsendmsg(fd, &message, flags);
}

}  // namespace

ssize_t rrecv(int fd, void* to, size_t size, int flags) {
  const iovec part{to, size};
  return receive(fd, &part, 1, flags);
}
ssize_t rread(int fd, void* to, size_t size) { return rrecv(fd, to, size, 0); }
ssize_t rreadv(int fd, const iovec* parts, int count) { return receive(fd, parts, count, 0); }
// As on TCP, a stream gives no address and ignores one.
ssize_t rrecvfrom(int fd, void* to, size_t size, int flags, sockaddr* /*source*/,
                  socklen_t* source_size) {
  if (source_size != nullptr) *source_size = 0;
  return rrecv(fd, to, size, flags);
}

ssize_t rsend(int fd, const void* from, size_t size, int flags) {
  const iovec part{const_cast<void*>(from), size};
  return transmit(fd, &part, 1, flags);
}
ssize_t rwrite(int fd, const void* from, size_t size) { return rsend(fd, from, size, 0); }
ssize_t rwritev(int fd, const iovec* parts, int count) { return transmit(fd, parts, count, 0); }
ssize_t rsendto(int fd, const void* from, size_t size, int flags, const sockaddr* /*destination*/,
                socklen_t /*destination_size*/) {
  return rsend(fd, from, size, flags);
}

int rfcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const int argument = command == F_SETFL || command == F_SETFD ? va_arg(rest, int) : 0;
  va_end(rest);
  return farwire_rfcntl(fd, command, argument);
}

int rselect(int count, fd_set* readable, fd_set* writable, fd_set* urgent, timeval* timeout) {
  struct Kind {
    fd_set* set;
    short asks;
    short counts;
  };
  const std::array<Kind, 3> kinds{{{readable, POLLIN, POLLIN | POLLHUP | POLLERR},
                                   {writable, POLLOUT, POLLOUT | POLLERR},
                                   {urgent, POLLPRI, POLLPRI}}};
  if (count < 0 || count > FD_SETSIZE) return errno = EINVAL, -1;
  std::array<pollfd, FD_SETSIZE> entries;
  nfds_t used = 0;
  for (int fd = 0; fd < count; ++fd) {
    int events = 0;
    for (const Kind& kind : kinds) {
      if (kind.set != nullptr && FD_ISSET(fd, kind.set)) events |= kind.asks;
    }
    if (events != 0) entries[used++] = {fd, static_cast<short>(events)};
  }
  const long milliseconds = timeout == nullptr ? -1
                                               : std::min(timeout->tv_sec, 2'000'000L) * 1000 +
                                                     (timeout->tv_usec + 999) / 1000;
  if (rpoll(entries.data(), used, static_cast<int>(milliseconds)) < 0) return -1;
  int ready = 0;
  for (nfds_t index = 0; index < used; ++index) {
    const pollfd& entry = entries[index];
    if ((entry.revents & POLLNVAL) != 0) return errno = EBADF, -1;
    for (const Kind& kind : kinds) {
      if ((entry.events & kind.asks) == 0) continue;
      if ((entry.revents & kind.counts) != 0) {
        ++ready;
      } else {
        FD_CLR(entry.fd, kind.set);
      }
    }
  }
  return ready;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
