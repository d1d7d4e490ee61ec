#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "host/local_socket.hpp"
#include "host/network.hpp"
#include "util/descriptor.hpp"

// Who owns which rdma_cm port in this network namespace.
namespace farwire::host {

// A port of one port space, on one address or on all.
struct Binding {
  uint16_t space;
  IpAddress ip;
  uint16_t port;
  bool ipv6_only;  // Otherwise the IPv6 wildcard covers IPv4 too.

  bool covers(const IpAddress& address) const {
    if (!ip.is_wildcard()) return ip == address;
    return ip.is_ipv4() == address.is_ipv4() || (!ip.is_ipv4() && !ipv6_only);
  }
  bool overlaps(const Binding& other) const {
    return space == other.space && port == other.port && (covers(other.ip) || other.covers(ip));
  }
};

// Keeps every other claim that would overlap from being made, in any process.
class PortClaim {
 public:
  // EADDRINUSE if such a claim exists.
  static Result<PortClaim> take(const Binding& binding, const Network& network);

  // The sockets at which connect_to_port() will arrive.
  Result<std::vector<Descriptor>> listen() const;

 private:
  std::vector<std::string> names_;
  std::vector<Descriptor> holds_;
};

// ECONNREFUSED if nobody listens there; EACCES if none of `users` does.
Result<LocalSocket> connect_to_port(uint16_t space, const IpAddress& ip, uint16_t port,
                                    Users users);

// Source ports that no other process hands out. They are claimed in blocks, so that a connection
// does not cost a descriptor.
class EphemeralPorts {
 public:
  Result<uint16_t> take();
  void give_back(uint16_t port) { free_.push_back(port); }

 private:
  std::vector<Descriptor> blocks_;
  std::deque<uint16_t> free_;
};

}  // namespace farwire::host
