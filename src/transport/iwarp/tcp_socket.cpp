#include "transport/iwarp/tcp_socket.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <system_error>

#include "host/descriptor_limit.hpp"
#include "util/old_headers.hpp"
#include "util/random.hpp"
#include "util/valgrind.hpp"

namespace farwire::iwarp {
namespace {

using host::SocketAddress;

constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

TcpSocket::Count counted(long result) { return result < 0 ? -errno : result; }

template <class T>
T option_of(int fd, int level, int name) {
  T value{};
  socklen_t size = sizeof value;
  getsockopt(fd, level, name, &value, &size);
  return value;
}

SocketAddress address_by(decltype(getsockname) query, int fd) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  query(fd, address, &size);
  return SocketAddress::from(address).value_or(SocketAddress{});
}

// Linux looks for a free port among all the odd ones first, which takes milliseconds once 14,000
// are in use. So it is asked to look among a few of its usual range.
uint32_t some_ports() {
  constexpr uint32_t count = 64;
  const auto first = static_cast<uint32_t>(32'768 + random_bits() % 441 * count);
  return (first + count - 1) << 16 | first;
}

Failure failure_about(const char* action, const SocketAddress& address) {
  const int code = errno;
  const std::string text = fmt::format("{} {}", action, address.text());
  errno = code;
  return fail_errno(text);
}

}  // namespace

void TcpSocket::set(int level, int name, int value) const {
  setsockopt(fd(), level, name, &value, sizeof value);
}

Result<TcpSocket> TcpSocket::try_bind(const SocketAddress& address, bool ipv6_only, bool reuse) {
  // Not socket(), with which librspreload would give us an rsocket.
  const long fd =
      syscall(SYS_socket, address.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  auto made = Descriptor::from(static_cast<int>(fd), "cannot create a TCP socket");
  if (!made) return pass_on(made);
  TcpSocket bound(host::out_of_the_way(std::move(*made)));
  if (address.family == AF_INET6) bound.set(SOL_IPV6, IPV6_V6ONLY, ipv6_only ? 1 : 0);
  if (reuse) bound.set(SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_storage storage = address.storage();
  const auto bind_within = [&](uint32_t ports) {
    if (address.port == 0) bound.set(SOL_IP, IP_LOCAL_PORT_RANGE, static_cast<int>(ports));
    return ::bind(bound.fd(), reinterpret_cast<const sockaddr*>(&storage), address.length()) == 0;
  };
  if (bind_within(some_ports()) || (address.port == 0 && bind_within(0))) return bound;
  return failure_about("cannot bind TCP port", address);
}

// A port is to be free again as soon as its id is gone, whatever TCP still has in TIME-WAIT. So
// SO_REUSEADDR is set on a socket that listens or connects, and not on one that is only bound.
Result<TcpSocket> TcpSocket::bind(const SocketAddress& address, bool ipv6_only, bool shares) {
  auto bound = try_bind(address, ipv6_only, shares);
  if (bound || shares || bound.error().code != EADDRINUSE) return bound;
  bound = try_bind(address, ipv6_only, true);
  if (bound) bound->set(SOL_SOCKET, SO_REUSEADDR, 0);
  return bound;
}

Result<> TcpSocket::listen() const {
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(SOL_TCP, TCP_DEFER_ACCEPT, 1);  // A client that is slow to speak takes no descriptor yet.
  if (::listen(fd(), SOMAXCONN) != 0) return failure_about("cannot listen at", local_address());
  return {};
}

Result<TcpSocket> TcpSocket::accept() const {
  return Descriptor::from(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
                          "cannot accept a TCP connection")
      .map(
          [](Descriptor accepted) { return TcpSocket(host::out_of_the_way(std::move(accepted))); });
}

Result<> TcpSocket::connect(const SocketAddress& remote) const {
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  const sockaddr_storage storage = remote.storage();
  if (::connect(fd(), reinterpret_cast<const sockaddr*>(&storage), remote.length()) != 0 &&
      errno != EINPROGRESS) {
    return Failure(SystemError{errno, std::generic_category().message(errno)});
  }
  return {};
}

int TcpSocket::take_error() const { return option_of<int>(fd(), SOL_SOCKET, SO_ERROR); }

void TcpSocket::tune(Duration patience, uint8_t traffic_class) const {
  constexpr int probes = 5;
  const auto seconds = [](Duration time) { return std::max(static_cast<int>(time / 1s), 1); };
  set(SOL_TCP, TCP_NODELAY, 1);
  set(SOL_TCP, TCP_KEEPIDLE, seconds(patience / 2));
  set(SOL_TCP, TCP_KEEPINTVL, seconds(patience / 2 / probes));
  set(SOL_TCP, TCP_KEEPCNT, std::min(seconds(patience / 2), probes));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  if (traffic_class == 0) return;
  set(SOL_IP, IP_TOS, traffic_class);
  set(SOL_IPV6, IPV6_TCLASS, traffic_class);
}

TcpSocket::Count TcpSocket::send(std::span<const std::byte> bytes) const {
  return counted(syscall(SYS_sendto, fd(), bytes.data(), bytes.size(), send_flags, nullptr, 0));
}

TcpSocket::Count TcpSocket::receive(std::span<std::byte> room) const {
  return counted(
      syscall(SYS_recvfrom, fd(), room.data(), room.size(), MSG_DONTWAIT, nullptr, nullptr));
}

TcpSocket::Count TcpSocket::discard() const {
  const UnseenByValgrind unseen;
  return counted(syscall(SYS_recvfrom, fd(), nullptr, size_t{INT_MAX}, MSG_DONTWAIT | MSG_TRUNC,
                         nullptr, nullptr));
}

void TcpSocket::end_output() const { shutdown(fd(), SHUT_WR); }

SocketAddress TcpSocket::local_address() const { return address_by(getsockname, fd()); }
SocketAddress TcpSocket::remote_address() const { return address_by(getpeername, fd()); }

size_t TcpSocket::segment_size() const { return option_of<unsigned>(fd(), SOL_TCP, TCP_MAXSEG); }

size_t TcpSocket::unacknowledged() const {
  int bytes = 0;
  if (ioctl(fd(), SIOCOUTQ, &bytes) != 0 || bytes == 0) return 0;
  return option_of<tcp_info>(fd(), SOL_TCP, TCP_INFO).tcpi_state == TCP_CLOSE ? 0 : bytes;
}

// TCP_USER_TIMEOUT would also end a connection whose peer sits at a breakpoint with a full window.
Duration TcpSocket::silence() const {
  const auto info = option_of<tcp_info>(fd(), SOL_TCP, TCP_INFO);
  const bool is_ignored = info.tcpi_retransmits > 1 || info.tcpi_probes > 1;
  return is_ignored ? info.tcpi_last_ack_recv * 1ms : 0ms;
}

}  // namespace farwire::iwarp
