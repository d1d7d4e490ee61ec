#pragma once

#include <sys/epoll.h>

#include "abi/rsocket/socket.hpp"

namespace farwire::rsocket {

// What repoll_create makes. Ordinary descriptors go into a set of the kernel's, whose descriptor is
// also this one's. Its calls return a count, or a negative errno.
class PollSet {
 public:
  explicit PollSet(Descriptor kernels) : kernels_(std::move(kernels)) {}

  int descriptor() const { return kernels_.get(); }
  // `socket` is null for an ordinary descriptor.
  int control(int operation, int fd, const std::shared_ptr<Socket>& socket, epoll_event* event);
  int wait(std::span<epoll_event> events, Instant deadline);

 private:
  struct Entry {
    std::weak_ptr<Socket> socket;
    epoll_event event;
    bool is_spent = false;                // By EPOLLONESHOT.
    std::optional<uint64_t> reported_at;  // The socket's activity, for EPOLLET.
  };
  class EntryWatch;
  class ChangeWatch;

  size_t report(const std::deque<EntryWatch>& watches, std::span<epoll_event> events);

  Descriptor kernels_;
  std::mutex lock_;
  std::map<int, Entry> entries_;
  uint64_t changes_ = 0;
  std::atomic<size_t> turn_{0};  // So that no socket is always last.
  Sleepers sleepers_;
};

}  // namespace farwire::rsocket
