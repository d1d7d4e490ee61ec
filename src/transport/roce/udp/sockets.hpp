#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "host/ip_address.hpp"
#include "transport/roce/packet_sink.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"

// The kinds of UDP socket, and their options.
namespace farwire::roce {

// An AF_INET6 socket takes IPv4 too.
enum class Family : uint8_t { ipv4, ipv6 };

// ECN-capable with no DSCP, as most RC packets are. Any other class costs a control message.
inline constexpr uint8_t default_traffic_class = 2;

// The destination QP of a UDP payload, or 0 if it is too short to show one.
uint32_t destination_qp_of(std::span<const std::byte> packet);

// An unbound socket for the shared port. EAFNOSUPPORT if the host lacks the family.
Result<Descriptor> make_receiving_socket(Family family);
Family family_of(const Descriptor& socket);

// Makes `socket` the first of a new group, in which a packet goes to the socket whose index is the
// slot of its destination QP. EADDRINUSE if any socket has the port, even one of this user's.
Result<> bind_first(const Descriptor& socket, uint16_t port);
// Gives `socket` the next index in the group, unless it has one.
Result<> bind_next(const Descriptor& socket, uint16_t port);

// A member of an IP multicast group, bound to the group's address beside the shared port. Unlike
// that port's sockets it ends with its process, and the membership with it.
Result<Descriptor> make_multicast_socket(const host::IpAddress& group, unsigned interface_index,
                                         uint16_t port);

// Prepares a socket of the group for a new owner, and returns the size of its buffer.
size_t adopt(const Descriptor& socket);

// It is never connected, and it forbids fragmentation. Linux then gives an IPv4 packet the
// identification 0, and the nth segment of a send the identification n, which the ICRC must know.
struct SendingSocket {
  Descriptor socket;
  uint16_t port = 0;
  bool can_segment = false;

  // EAFNOSUPPORT if the host lacks the family.
  static Result<SendingSocket> open(Family family);
  void stop_looping_multicast() const;
};

}  // namespace farwire::roce
