#include <fcntl.h>

#include <climits>
#include <cstdlib>
#include <shared_mutex>
#include <unordered_map>

#include "abi/rsocket/poll_set.hpp"

namespace farwire::rsocket {
namespace {

// The program's objects, by descriptor. A child of fork starts with none, and leaves its parent's
// alone.
class Table {
 public:
  static Table& get() {
    static const bool is_ready = [] {
      pthread_atfork(nullptr, nullptr, [] { current = new Table; });
      current = new Table;
      // Nobody would send the rest of what a program wrote just before its end.
      return std::atexit([] { current->close_all(); }) == 0;
    }();
    (void)is_ready;
    return *current;
  }

  int add(std::shared_ptr<Socket> socket) { return add_to(sockets_, std::move(socket)); }
  int add(std::shared_ptr<PollSet> set) { return add_to(sets_, std::move(set)); }
  std::shared_ptr<Socket> socket(int fd) { return find_in(sockets_, fd); }
  std::shared_ptr<PollSet> set(int fd) { return find_in(sets_, fd); }

  bool close(int fd) {
    std::unique_lock lock(lock_);
    const auto socket = sockets_.extract(fd);
    const auto set = sets_.extract(fd);
    lock.unlock();
    if (socket) socket.mapped()->close();
    return socket || set;
  }

 private:
  template <class T>
  using ByDescriptor = std::unordered_map<int, std::shared_ptr<T>>;

  template <class T>
  int add_to(ByDescriptor<T>& objects, std::shared_ptr<T> object) {
    const std::unique_lock lock(lock_);
    const int fd = object->descriptor();
    objects[fd] = std::move(object);
    return fd;
  }
  template <class T>
  std::shared_ptr<T> find_in(const ByDescriptor<T>& objects, int fd) {
    const std::shared_lock lock(lock_);
    const auto found = objects.find(fd);
    return found != objects.end() ? found->second : nullptr;
  }
  void close_all() {
    std::shared_lock lock(lock_);
    const auto all = sockets_;
    lock.unlock();
    for (const auto& entry : all) entry.second->close();
  }

  static inline Table* current = nullptr;
  std::shared_mutex lock_;
  ByDescriptor<Socket> sockets_;
  ByDescriptor<PollSet> sets_;
};

// `body` returns the call's result, or a negative errno.
template <class Body>
auto as_call(Body body) -> decltype(body()) {
  decltype(body()) result = -ENOMEM;
  try {
    result = body();
  } catch (const std::exception&) {  // Only allocations throw.
  }
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

template <class Body>
auto with_socket(int fd, Body body) {
  return as_call([&]() -> std::invoke_result_t<Body, Socket&> {
    const auto socket = Table::get().socket(fd);
    return socket ? body(*socket) : -EBADF;
  });
}

Instant deadline_after(int milliseconds) {
  return milliseconds < 0 ? never : Clock::now() + milliseconds * 1ms;
}

int poll_all(std::span<pollfd> entries, int timeout) {
  std::vector<std::shared_ptr<Socket>> sockets;
  std::deque<Socket::Poll> polls;
  std::vector<Watch*> watches;
  std::vector<pollfd> plain;
  for (const pollfd& entry : entries) {
    if (const auto& socket = sockets.emplace_back(Table::get().socket(entry.fd))) {
      watches.push_back(
          &polls.emplace_back(*socket, entry.events & (POLLIN | POLLOUT | POLLRDHUP)));
    } else {
      plain.push_back({entry.fd, entry.events});
    }
  }
  if (watches.empty()) {
    const int ready = poll(entries.data(), entries.size(), timeout);
    return ready < 0 ? -errno : ready;
  }
  const int error = await_any(watches, plain, deadline_after(timeout));
  if (error != 0 && error != ETIMEDOUT) return -error;
  int ready = 0;
  for (size_t index = 0, ours = 0, others = 0; index < entries.size(); ++index) {
    entries[index].revents = sockets[index] ? polls[ours++].found : plain[others++].revents;
    if (entries[index].revents != 0) ++ready;
  }
  return ready;
}

}  // namespace
}  // namespace farwire::rsocket

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

namespace rs = farwire::rsocket;

int farwire_rsocket(int domain, int type, int protocol) {
  return rs::as_call([&] {
    if (domain != AF_INET && domain != AF_INET6) return -EAFNOSUPPORT;
    if ((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM) return -EOPNOTSUPP;
    if (protocol != 0 && protocol != IPPROTO_TCP) return -EPROTONOSUPPORT;
    auto socket = rs::Socket::create(domain);
    if (!socket) return -socket.error().code;
    (*socket)->is_nonblocking = (type & SOCK_NONBLOCK) != 0;
    return rs::Table::get().add(std::move(*socket));
  });
}

int farwire_rbind(int fd, const sockaddr* address, socklen_t size) {
  return rs::with_socket(fd, [&](rs::Socket& socket) { return -socket.bind(address, size); });
}

int farwire_rlisten(int fd, int backlog) {
  return rs::with_socket(fd, [&](rs::Socket& socket) { return -socket.listen(backlog); });
}

int farwire_raccept(int fd, sockaddr* address, socklen_t* size) {
  return rs::with_socket(fd, [&](rs::Socket& listener) {
    if (address != nullptr && size == nullptr) return -EFAULT;
    std::shared_ptr<rs::Socket> accepted;
    if (const int error = listener.accept(accepted)) return -error;
    if (address != nullptr) accepted->name(true, address, size);
    return rs::Table::get().add(std::move(accepted));
  });
}

int farwire_rconnect(int fd, const sockaddr* address, socklen_t size) {
  return rs::with_socket(fd, [&](rs::Socket& socket) { return -socket.connect(address, size); });
}

int farwire_rshutdown(int fd, int how) {
  return rs::with_socket(fd, [&](rs::Socket& socket) { return -socket.shut_down(how); });
}

int farwire_rclose(int fd) {
  return rs::as_call([&] { return rs::Table::get().close(fd) ? 0 : -EBADF; });
}

ssize_t farwire_rrecvmsg(int fd, msghdr* message, int flags) {
  return rs::with_socket(fd, [&](rs::Socket& socket) -> ssize_t {
    if (message == nullptr || message->msg_iovlen > IOV_MAX) return -EINVAL;
    message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = 0;
    return socket.receive({message->msg_iov, message->msg_iovlen}, flags);
  });
}

ssize_t farwire_rsendmsg(int fd, const msghdr* message, int flags) {
  return rs::with_socket(fd, [&](rs::Socket& socket) -> ssize_t {
    if (message == nullptr || message->msg_iovlen > IOV_MAX) return -EINVAL;
    if (message->msg_controllen != 0) return -EOPNOTSUPP;
    return socket.send({message->msg_iov, message->msg_iovlen}, flags);
  });
}

int farwire_rgetpeername(int fd, sockaddr* address, socklen_t* size) {
  return rs::with_socket(fd, [&](rs::Socket& socket) { return -socket.name(true, address, size); });
}

int farwire_rgetsockname(int fd, sockaddr* address, socklen_t* size) {
  return rs::with_socket(fd,
                         [&](rs::Socket& socket) { return -socket.name(false, address, size); });
}

int farwire_rsetsockopt(int fd, int level, int name, const void* value, socklen_t size) {
  return rs::with_socket(fd, [&](rs::Socket& socket) {
    return -socket.set_option(level, name,
                              {static_cast<const std::byte*>(value), value != nullptr ? size : 0});
  });
}

int farwire_rgetsockopt(int fd, int level, int name, void* value, socklen_t* size) {
  return rs::with_socket(
      fd, [&](rs::Socket& socket) { return -socket.get_option(level, name, value, size); });
}

// A socket never outlives an exec, whatever its flag says.
int farwire_rfcntl(int fd, int command, int argument) {
  return rs::with_socket(fd, [&](rs::Socket& socket) {
    switch (command) {
      case F_GETFL: return O_RDWR | (socket.is_nonblocking ? O_NONBLOCK : 0);
      case F_SETFL: socket.is_nonblocking = (argument & O_NONBLOCK) != 0; return 0;
      case F_GETFD: return FD_CLOEXEC;
      case F_SETFD: return 0;
      default: return -EOPNOTSUPP;
    }
  });
}

int farwire_rpoll(pollfd* entries, nfds_t count, int timeout) {
  return rs::as_call([&] { return rs::poll_all({entries, count}, timeout); });
}

int farwire_repoll_create(int /*flags*/) {
  return rs::as_call([&] {
    farwire::Descriptor kernels(epoll_create1(EPOLL_CLOEXEC));
    return kernels ? rs::Table::get().add(std::make_shared<rs::PollSet>(std::move(kernels)))
                   : -errno;
  });
}

int farwire_repoll_ctl(int set, int operation, int fd, epoll_event* event) {
  return rs::as_call([&] {
    const auto found = rs::Table::get().set(set);
    return found ? found->control(operation, fd, rs::Table::get().socket(fd), event) : -EINVAL;
  });
}

int farwire_repoll_wait(int set, epoll_event* events, int most, int timeout) {
  return rs::as_call([&] {
    const auto found = rs::Table::get().set(set);
    if (!found || events == nullptr || most <= 0) return -EINVAL;
    return found->wait({events, static_cast<size_t>(most)}, rs::deadline_after(timeout));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
