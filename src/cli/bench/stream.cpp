#include "cli/bench/stream.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <system_error>

namespace farwire::cli::bench {
namespace {

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

[[noreturn]] void throw_errno(const std::string& action) {
  const int code = errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno;
  throw std::system_error(code, std::generic_category(), action);
}

AddressList addresses_of(const HostPort& place, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const char* host = place.host.empty() ? nullptr : place.host.c_str();
  if (const int error = getaddrinfo(host, place.port.c_str(), &hints, &list)) {
    throw std::runtime_error("cannot resolve '" + place.text() + "': " + gai_strerror(error));
  }
  return {list, freeaddrinfo};
}

HostPort name_by(int (*ask)(int, sockaddr*, socklen_t*), int descriptor) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{}, port{};
  if (ask(descriptor, address, &size) != 0) throw_errno("cannot read a socket's address");
  getnameinfo(address, size, host.data(), NI_MAXHOST, port.data(), NI_MAXHOST,
              NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view text = host.data();
  if (text.starts_with("::ffff:") && text.find('.') != std::string::npos) text.remove_prefix(7);
  return {std::string(text), port.data()};
}

template <class Value>
void set_option(int descriptor, int level, int name, Value value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

}  // namespace

Stream::Stream(int descriptor) : descriptor_(descriptor) {
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  // A control connection is silent during three trials, of up to 30 s each.
  set_option(descriptor, SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = 120});
  set_option(descriptor, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 10});
}

Stream::~Stream() {
  if (descriptor_ >= 0) close(descriptor_);
}

Stream Stream::listen(const HostPort& place) {
  const AddressList list = addresses_of(place, AI_PASSIVE);
  // IPv6's wildcard takes both families.
  for (const int family : {AF_INET6, AF_INET}) {
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      Stream stream(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      set_option(stream.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
      set_option(stream.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(stream.descriptor_, entry->ai_addr, entry->ai_addrlen) == 0 &&
          ::listen(stream.descriptor_, 1) == 0) {
        return stream;
      }
    }
  }
  throw_errno("cannot listen on " + place.text());
}

Stream Stream::connect(const HostPort& place) {
  const AddressList list = addresses_of(place, 0);
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    Stream stream(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::connect(stream.descriptor_, entry->ai_addr, entry->ai_addrlen) == 0) return stream;
  }
  throw_errno("cannot reach 'farwire bench --listen' at " + place.text());
}

Stream Stream::accept(int seconds) const {
  pollfd waiting{.fd = descriptor_, .events = POLLIN};
  if (poll(&waiting, 1, seconds * 1000) == 0) {
    throw std::runtime_error("nobody has connected in " + std::to_string(seconds) + " s");
  }
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0) throw_errno("cannot accept a connection");
  return Stream(accepted);
}

HostPort Stream::local() const { return name_by(getsockname, descriptor_); }

HostPort Stream::peer() const { return name_by(getpeername, descriptor_); }

void Stream::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw_errno("cannot send to the other end");
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

bool Stream::read(std::span<std::byte> bytes, Waiting waiting) const {
  constexpr int polls_before_yielding = 100, polls_before_sleeping = 5000;
  const size_t wanted = bytes.size();
  for (int polls = waiting == Waiting::polling ? 0 : polls_before_sleeping; !bytes.empty();) {
    const int flags = polls < polls_before_sleeping ? MSG_DONTWAIT : 0;
    const ssize_t count = recv(descriptor_, bytes.data(), bytes.size(), flags);
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0) {
      if (bytes.size() == wanted) return false;
      throw_closed();
    } else if (errno == EAGAIN && flags != 0) {
      if (++polls > polls_before_yielding) sched_yield();
    } else if (errno != EINTR) {
      throw_errno("cannot hear from the other end");
    }
  }
  return true;
}

void Stream::throw_closed() { throw std::runtime_error("the other end has gone"); }

}  // namespace farwire::cli::bench
