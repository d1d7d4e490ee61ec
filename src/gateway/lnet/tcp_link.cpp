#include "gateway/lnet/tcp_link.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <system_error>

#include "gateway/lnet/sock_session.hpp"

namespace farwire::lnet {
namespace {

using Kind = SockSession::Kind;

constexpr uint16_t first_low_port = 512;
constexpr int calls_per_turn = 32;

[[noreturn]] void throw_errno(const std::string& action) {
  throw std::system_error(errno, std::generic_category(), action);
}

struct Address {
  Address(Nid nid, uint16_t port) : value{AF_INET, htons(port), {htonl(nid.address())}} {}
  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&value); }

  sockaddr_in value;
  socklen_t size = sizeof value;
};

void set(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// Accepted sockets inherit these options.
Descriptor open_socket() {
  Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) throw_errno("cannot open a socket");
  set(made, SOL_SOCKET, SO_REUSEADDR, 1);
  set(made, IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that has gone is noticed within a minute.
  set(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  set(made, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(made, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(made, IPPROTO_TCP, TCP_KEEPCNT, 5);
  return made;
}

// Calls to different peers can share a port.
Descriptor dial(const Interface& interface, Nid neighbour, bool may_use_high_ports) {
  for (uint16_t port = first_high_port - 1;; --port) {
    Descriptor socket = open_socket();
    Address from(interface.self.nid, port), to(neighbour, interface.port);
    bool is_bound = bind(socket.get(), from.raw(), from.size) == 0;
    if (!is_bound && errno == EACCES) {
      if (!may_use_high_ports)
        throw_errno("a call needs a port below 1024, and so CAP_NET_BIND_SERVICE");
      from.value.sin_port = 0;
      is_bound = bind(socket.get(), from.raw(), from.size) == 0;
    }
    if (is_bound && (connect(socket.get(), to.raw(), to.size) == 0 || errno == EINPROGRESS))
      return socket;
    const bool is_taken = errno == (is_bound ? EADDRNOTAVAIL : EADDRINUSE);
    if (!is_taken || port == first_low_port) throw_errno("cannot connect");
  }
}

class TcpLink final : public Link {
 public:
  TcpLink(const Interface& interface, Nid neighbour, Descriptor socket, std::optional<Kind> kind)
      : neighbour_(neighbour),
        socket_(std::move(socket)),
        session_(interface.self, neighbour, kind, interface.intake, Clock::now()) {}

  Nid neighbour() const override { return neighbour_; }
  std::optional<uint64_t> neighbours_stamp() const override {
    return session_.peer() ? std::optional(session_.peer()->stamp) : std::nullopt;
  }
  int descriptor() override { return socket_.get(); }
  uint32_t events() const override { return EPOLLIN | EPOLLOUT | EPOLLET; }

  bool advance(Instant now) override {
    session_.retry(now);
    int calls = 0;
    while (calls < calls_per_turn && receive(now)) ++calls;
    while (transmit(now)) continue;
    return calls == calls_per_turn;
  }
  bool is_waiting_for_room() const override { return session_.is_waiting(); }
  void check_time(Instant now) override { session_.check_time(now); }

  int suitability(bool is_large) const override {
    if (!session_.peer()) return 0;
    if (session_.kind() == (is_large ? Kind::bulk_out : Kind::control)) return 3;
    return session_.kind() == Kind::bulk_in ? 1 : 2;
  }
  bool can_send(bool /*is_large*/) const override { return session_.can_send(); }
  void send(Packet packet, Instant now) override {
    session_.send(std::move(packet), now);
    while (transmit(now)) continue;
  }
  std::vector<Packet> take_unsent() override {
    std::vector<Packet> unsent;
    if (auto packet = session_.take_unsent()) unsent.push_back(std::move(*packet));
    return unsent;
  }

 private:
  static size_t moved(ssize_t count) {
    if (count < 0 && errno != EAGAIN) throw std::system_error(errno, std::generic_category());
    return std::max<ssize_t>(count, 0);
  }

  bool receive(Instant now) {
    const std::span<std::byte> room = session_.room();
    if (room.empty()) return false;
    const ssize_t count = recv(socket_.get(), room.data(), room.size(), 0);
    if (count == 0)
      throw std::runtime_error(session_.peer() ? "it has disconnected"
                                               : "it has closed the connection with no hello");
    if (moved(count) == 0) return false;
    session_.on_received(count, now);
    return true;
  }

  bool transmit(Instant now) {
    const auto [head, payload] = session_.output();
    if (head.empty() && payload.empty()) return false;
    std::array<iovec, 2> parts{{{const_cast<std::byte*>(head.data()), head.size()},
                                {const_cast<std::byte*>(payload.data()), payload.size()}}};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const size_t count = moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
    if (count != 0) session_.on_sent(count, now);
    return count != 0;
  }

  Nid neighbour_;
  Descriptor socket_;
  SockSession session_;
};

}  // namespace

Descriptor listen_for_tcp(const Interface& interface) {
  Descriptor listener = open_socket();
  Address own(interface.self.nid, interface.port);
  if (bind(listener.get(), own.raw(), own.size) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno(fmt::format("cannot listen on {}:{}", interface.self.nid.host(), interface.port));
  }
  return listener;
}

std::optional<TcpCaller> accept_tcp(const Interface& interface, const Descriptor& listener) {
  Address from({}, 0);
  Descriptor socket(accept4(listener.get(), from.raw(), &from.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) return std::nullopt;
  if (!socket) throw_errno("cannot accept a caller");
  return TcpCaller{std::move(socket),
                   interface.self.nid.with_address(ntohl(from.value.sin_addr.s_addr)),
                   ntohs(from.value.sin_port)};
}

std::unique_ptr<Link> answer_tcp(const Interface& interface, TcpCaller caller) {
  return std::make_unique<TcpLink>(interface, caller.nid, std::move(caller.socket), std::nullopt);
}

std::vector<std::unique_ptr<Link>> call_tcp(const Interface& interface, Nid neighbour,
                                            bool may_use_high_ports) {
  std::vector<std::unique_ptr<Link>> links;
  for (const Kind kind : {Kind::control, Kind::bulk_in, Kind::bulk_out}) {
    links.push_back(std::make_unique<TcpLink>(
        interface, neighbour, dial(interface, neighbour, may_use_high_ports), kind));
  }
  return links;
}

// Connecting a UDP socket sends nothing.
Nid own_nid_towards(Nid neighbour) {
  const Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  Address address(neighbour, 1);
  if (connect(probe.get(), address.raw(), address.size) != 0 ||
      getsockname(probe.get(), address.raw(), &address.size) != 0) {
    throw_errno("cannot reach " + neighbour.host());
  }
  return neighbour.with_address(ntohl(address.value.sin_addr.s_addr));
}

}  // namespace farwire::lnet
