#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "host/ip_address.hpp"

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
  // first that is up and has an address, else loopback.
  Result<const Interface*> choose(std::string_view name_or_address) const;
  // Whether `ip` is this host's. All of 127.0.0.0/8 and ::1 always are.
  bool owns(const IpAddress& ip) const;
};

}  // namespace farwire::host
