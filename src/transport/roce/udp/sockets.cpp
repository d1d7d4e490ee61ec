#include "transport/roce/udp/sockets.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "host/ip_address.hpp"
#include "host/slot.hpp"
#include "util/bytes.hpp"
#include "util/old_headers.hpp"

namespace farwire::roce {
namespace {

// The word of the base transport header whose low 24 bits are the destination QP.
constexpr uint32_t qp_word_offset = 4;
constexpr uint32_t qp_mask = 0xff'ffff;

// The kernel caps this at net.core.rmem_max or wmem_max, and then doubles it.
constexpr int wanted_buffer = 16 << 20;

struct Option {
  int level;
  int name;
  int value = 1;
};

bool set(const Descriptor& socket, const Option& option) {
  return setsockopt(socket.get(), option.level, option.name, &option.value, sizeof(int)) == 0;
}

bool set_all(const Descriptor& socket, std::initializer_list<Option> options) {
  return std::ranges::all_of(options, [&](const Option& option) { return set(socket, option); });
}

int get(const Descriptor& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(socket.get(), SOL_SOCKET, name, &value, &size);
  return value;
}

bool attach(const Descriptor& socket, int name, std::span<sock_filter> code) {
  sock_fprog program;
  std::memset(&program, 0, sizeof program);  // Valgrind checks its padding too.
  program.len = static_cast<uint16_t>(code.size());
  program.filter = code.data();
  return setsockopt(socket.get(), SOL_SOCKET, name, &program, sizeof program) == 0;
}

Result<Descriptor> make_socket(Family family) {
  const int domain = family == Family::ipv4 ? AF_INET : AF_INET6;
  return Descriptor::from(socket(domain, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                          "cannot create a UDP socket");
}

bool bind_wildcard(const Descriptor& socket, uint16_t port) {
  const bool ipv4 = family_of(socket) == Family::ipv4;
  const host::SocketAddress address{ipv4 ? sa_family_t{AF_INET} : sa_family_t{AF_INET6},
                                    host::IpAddress::wildcard(ipv4), port};
  const sockaddr_storage storage = address.storage();
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), address.length()) == 0;
}

}  // namespace

uint32_t destination_qp_of(std::span<const std::byte> packet) {
  if (packet.size() < qp_word_offset + sizeof(uint32_t)) return 0;
  return ntohl(load<uint32_t>(&packet[qp_word_offset])) & qp_mask;
}

Result<Descriptor> make_receiving_socket(Family family) {
  auto socket = make_socket(family);
  if (!socket) return socket;
  const bool ready =
      set_all(*socket, {{SOL_SOCKET, SO_REUSEPORT},
                        {SOL_SOCKET, SO_RCVBUF, wanted_buffer},
                        {SOL_IP, IP_MULTICAST_ALL, 0},
                        {SOL_IP, IP_RECVTOS},
                        {SOL_IP, IP_RECVTTL}}) &&
      (family == Family::ipv4
           ? set(*socket, {SOL_IP, IP_PKTINFO})
           : set_all(*socket, {{SOL_IPV6, IPV6_V6ONLY, 0},
                               {SOL_IPV6, IPV6_RECVPKTINFO},
                               {SOL_IPV6, IPV6_RECVTCLASS},
                               {SOL_IPV6, IPV6_RECVHOPLIMIT},
                               {SOL_UDP, UDP_NO_CHECK6_RX}}));  // RoCEv2 peers send no checksum.
  if (!ready) return fail_errno("cannot set up a UDP socket");
  if (family == Family::ipv6) set(*socket, {SOL_IPV6, IPV6_MULTICAST_ALL, 0});  // Since Linux 4.20.
  return socket;
}

Result<Descriptor> make_multicast_socket(const host::IpAddress& group, unsigned interface_index,
                                         uint16_t port) {
  const bool ipv4 = group.is_ipv4();
  const std::string action = fmt::format("cannot join the group {}", group.text());
  auto socket = make_receiving_socket(ipv4 ? Family::ipv4 : Family::ipv6);
  if (!socket) return socket;
  const host::SocketAddress address{ipv4 ? sa_family_t{AF_INET} : sa_family_t{AF_INET6}, group,
                                    port, interface_index};
  const group_req request{interface_index, address.storage()};
  const auto* name = reinterpret_cast<const sockaddr*>(&request.gr_group);
  if (bind(socket->get(), name, address.length()) != 0 ||
      setsockopt(socket->get(), ipv4 ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request,
                 sizeof request) != 0) {
    return fail_errno(action);
  }
  return socket;
}

Family family_of(const Descriptor& socket) {
  return get(socket, SO_DOMAIN) == AF_INET ? Family::ipv4 : Family::ipv6;
}

Result<> bind_first(const Descriptor& socket, uint16_t port) {
  // The program sees the UDP payload. A packet too short for it goes to index 0, and one for an
  // index past the last to any socket.
  std::array<sock_filter, 4> steering{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, qp_word_offset),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, qp_mask),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, host::qp_bits_within_slot),
      BPF_STMT(BPF_RET | BPF_A, 0),
  }};
  // A socket that has a program before it is bound cannot slip into a group that exists.
  if (!attach(socket, SO_ATTACH_REUSEPORT_CBPF, steering)) {
    return fail_errno("cannot steer the packets of a UDP port; use --wire iwarp or shm");
  }
  return bind_next(socket, port);
}

Result<> bind_next(const Descriptor& socket, uint16_t port) {
  if (bind_wildcard(socket, port) || errno == EINVAL) return {};
  const int code = errno;
  const std::string action = fmt::format("cannot bind UDP port {}", port);
  errno = code;
  return fail_errno(action);
}

size_t adopt(const Descriptor& socket) {
  set(socket, {SOL_SOCKET, SO_RCVBUF, wanted_buffer});
  set(socket, {SOL_UDP, UDP_GRO});  // Before Linux 5.0, packets come one by one.
  const auto granted = static_cast<size_t>(get(socket, SO_RCVBUF));
  // What is queued was meant for a dead process. The bound keeps a flood from holding us here.
  constexpr size_t least_charge = 256;
  for (size_t left = granted / least_charge; left > 0; --left) {
    if (recv(socket.get(), nullptr, 0, MSG_DONTWAIT) < 0) break;
  }
  return granted;
}

Result<SendingSocket> SendingSocket::open(Family family) {
  auto socket = make_socket(family);
  if (!socket) return pass_on(socket);
  // Datagrams would use up the room for errors, which pass no filter.
  std::array<sock_filter, 1> drop_all{{BPF_STMT(BPF_RET | BPF_K, 0)}};
  sockaddr_storage bound{};
  auto* address = reinterpret_cast<sockaddr*>(&bound);
  socklen_t size = sizeof bound;
  const bool ready = (family == Family::ipv4
                          ? set_all(*socket, {{SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO},
                                              {SOL_IP, IP_RECVERR},
                                              {SOL_IP, IP_TOS, default_traffic_class},
                                              {SOL_IP, IP_MULTICAST_TTL, default_hop_limit},
                                              {SOL_IP, IP_TTL, default_hop_limit}})
                          : set_all(*socket, {{SOL_IPV6, IPV6_V6ONLY},
                                              {SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO},
                                              {SOL_IPV6, IPV6_RECVERR},
                                              {SOL_IPV6, IPV6_TCLASS, default_traffic_class},
                                              {SOL_IPV6, IPV6_MULTICAST_HOPS, default_hop_limit},
                                              {SOL_IPV6, IPV6_UNICAST_HOPS, default_hop_limit}})) &&
                     set(*socket, {SOL_SOCKET, SO_SNDBUF, wanted_buffer}) &&
                     attach(*socket, SO_ATTACH_FILTER, drop_all) && bind_wildcard(*socket, 0) &&
                     getsockname(socket->get(), address, &size) == 0;
  if (!ready) return fail_errno("cannot set up a UDP socket");
  const bool can_segment = set(*socket, {SOL_UDP, UDP_SEGMENT, 0});
  const auto own = host::SocketAddress::from(address).value_or(host::SocketAddress{});
  return SendingSocket{std::move(*socket), own.port, can_segment};
}

void SendingSocket::stop_looping_multicast() const {
  if (!socket) return;
  set(socket, family_of(socket) == Family::ipv4 ? Option{SOL_IP, IP_MULTICAST_LOOP, 0}
                                                : Option{SOL_IPV6, IPV6_MULTICAST_LOOP, 0});
}

}  // namespace farwire::roce
