#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/ip_address.hpp"
#include "util/error.hpp"

namespace farwire::host {

struct InterfaceAddress {
  IpAddress ip;
  unsigned prefix_length;  // Of 32 bits for IPv4, of 128 for IPv6.
};

struct Interface {
  std::string name;
  unsigned index;
  unsigned mtu;
  bool up;
  bool loopback;
  bool has_default_route;
  std::vector<InterfaceAddress> addresses;
};

// The interfaces of this network namespace at one moment. Reading them opens no IP socket.
struct Network {
  std::vector<Interface> interfaces;

  static Result<Network> read();

  // The interface that `name_or_address` names. For "": the one with the default route, else the
  // first that is up and has a routable address, else one with any address, else loopback.
  Result<const Interface*> choose(std::string_view name_or_address) const;
  // Whether `ip` is this host's. All of 127.0.0.0/8 and ::1 always are.
  bool owns(const IpAddress& ip) const;
  // Then nothing can arrive from another host.
  bool has_only_loopback() const;
};

// How a packet leaves this host.
struct NextHop {
  IpAddress source;
  unsigned interface_index;
  unsigned mtu;  // Of IP packets: the route's if it has one, learnt or set, else the interface's.
};

// Asks the kernel's routing table, and sends no packet. A `source` must be of the destination's
// family; with none, or a wildcard, the kernel picks one. `scope` is the index of the interface for
// a link-local or multicast destination, and counts for no other.
Result<NextHop> route_to(const IpAddress& destination, std::optional<IpAddress> source,
                         uint32_t scope);

inline constexpr unsigned smallest_roce_mtu = 256;
inline constexpr unsigned largest_roce_mtu = 4096;

// The IP and UDP headers.
constexpr unsigned udp_overhead(bool ipv4) { return (ipv4 ? 20 : 40) + 8; }
// The most that RoCEv2 adds to a payload: those, BTH, RETH, immediate data and ICRC.
constexpr unsigned roce_overhead(bool ipv4) { return udp_overhead(ipv4) + 12 + 16 + 4 + 4; }

// The largest path MTU, in bytes of payload, whose packets fit in `link_mtu`; 256 if none does.
unsigned roce_mtu(unsigned link_mtu, bool ipv4);

}  // namespace farwire::host
