#include "host/local_socket.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "host/peer_user.hpp"
#include "util/cancellation.hpp"

namespace farwire::host {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(LocalSocket::max_descriptors * sizeof(int))> bytes{};
};

using AddressCall = int (*)(int, const sockaddr*, socklen_t);

bool call_at(const Descriptor& socket, std::string_view name, AddressCall call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      name.copy(&address.sun_path[name.starts_with('/') ? 0 : 1], sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0;
}

// Makes a socket and binds or connects it to an abstract name.
Result<Descriptor> socket_at(int type, std::string_view name, AddressCall call) {
  auto made = Descriptor::from(socket(AF_UNIX, type | socket_flags, 0), "cannot create a socket");
  if (made && !call_at(*made, name, call)) return fail_errno(name);
  return made;
}

bool identify(const Descriptor& socket, ucred& peer) {
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
}

}  // namespace

size_t most_untrusted_sockets() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 8, 4, 1024);
}

Result<LocalSocket> LocalSocket::admit(Descriptor socket, Users users, bool is_caller) {
  ucred peer{};
  if (!identify(socket, peer)) return fail_errno("cannot identify a local peer");
  const PeerUser user =
      is_caller ? user_of_listener(socket.get(), peer) : user_of_caller(socket.get(), peer);
  if (user == PeerUser::same || users == Users::any) {
    return LocalSocket(std::move(socket), peer, user == PeerUser::same);
  }
  if (user == PeerUser::unknown) {
    return fail(
        EACCES,
        "it appears as user {}, as do all whom this user namespace does not map, and "
        "nothing proves that it is ours; run both under another uid, or in one PID namespace",
        peer.uid);
  }
  const std::string owner = peer.uid == geteuid() ? "a user outside this user namespace"
                                                  : fmt::format("user {}", peer.uid);
  return fail(EACCES, "it belongs to {}, and shared memory joins only one user's processes", owner);
}

Result<LocalSocket> LocalSocket::connect(std::string_view name, Users users) {
  auto socket = socket_at(SOCK_SEQPACKET, name, ::connect);
  if (!socket) return pass_on(socket);
  return admit(std::move(*socket), users, true);
}

std::optional<LocalSocket> LocalSocket::try_connect(std::string_view name) {
  const NoCancellation no_cancellation;
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0));
  ucred peer{};
  if (!made || !call_at(made, name, ::connect) || !identify(made, peer)) return std::nullopt;
  if (user_of_listener(made.get(), peer) != PeerUser::same) {
    errno = EACCES;
    return std::nullopt;
  }
  return LocalSocket(std::move(made), peer, true);
}

Result<LocalSocket> LocalSocket::accept(int listener, Users users) {
  auto socket = Descriptor::from(accept4(listener, nullptr, nullptr, socket_flags),
                                 "cannot accept a local peer");
  if (!socket) return pass_on(socket);
  return admit(std::move(*socket), users, false);
}

bool LocalSocket::is_mostly_empty() const {
  const NoCancellation no_cancellation;
  pollfd writable{fd(), POLLOUT};
  return poll(&writable, 1, 0) != 0;
}

LocalSocket::Status LocalSocket::send(std::span<const std::byte> message,
                                      std::span<const int> descriptors) const {
  iovec data{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  const NoCancellation no_cancellation;
  if (sendmsg(fd(), &header, MSG_NOSIGNAL) >= 0) return Status::done;
  const bool may_pass =
      errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM || errno == ETOOMANYREFS;
  return may_pass ? Status::would_block : Status::closed;
}

LocalSocket::Received LocalSocket::receive(std::span<std::byte> buffer) const {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  ssize_t size = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC);
  // A peer that closed with messages unread is reported first, ahead of what it had sent.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC);
  if (size <= 0) return {size < 0 && errno == EAGAIN ? Status::would_block : Status::closed};

  Received received{Status::done, static_cast<size_t>(size)};
  received.lost_descriptors = (header.msg_flags & MSG_CTRUNC) != 0;
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      received.descriptors.emplace_back(fd);
    }
  }
  return received;
}

Result<Descriptor> listen_locally(std::string_view name) {
  auto socket = socket_at(SOCK_SEQPACKET, name, ::bind);
  if (socket && listen(socket->get(), SOMAXCONN) != 0) return fail_errno(name);
  return socket;
}

Result<Descriptor> listen_at_first_free(const std::function<std::string()>& next_name) {
  auto made =
      Descriptor::from(socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0), "cannot create a socket");
  if (!made) return made;
  for (std::string name = next_name(); !name.empty(); name = next_name()) {
    if (call_at(*made, name, ::bind) && listen(made->get(), SOMAXCONN) == 0) return made;
    if (errno != EADDRINUSE) return fail_errno(name);
  }
  return fail(EADDRINUSE, "every name is taken");
}

Result<> give_name(const Descriptor& socket, std::string_view name) {
  if (!call_at(socket, name, ::bind)) return fail_errno(name);
  return {};
}

Result<Descriptor> hold_name(std::string_view name) {
  auto socket = socket_at(SOCK_DGRAM, name, ::bind);
  if (socket) shutdown(socket->get(), SHUT_RD);  // Nobody can make us hold datagrams.
  return socket;
}

Result<bool> is_name_held(std::string_view name) {
  auto probe = socket_at(SOCK_DGRAM, name, ::connect);
  if (!probe && probe.error().code != ECONNREFUSED) return pass_on(probe);
  return probe.has_value();
}

}  // namespace farwire::host
