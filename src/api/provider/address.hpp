#pragma once

#include <netinet/in.h>

#include <string>
#include <string_view>
#include <vector>

namespace farwire::detail {

// An IP address with a port. It is plain bytes, so the members of a group can exchange it.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr* address);

  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage_); }
  bool is_ipv6() const { return storage_.sin6_family == AF_INET6; }
  bool is_loopback() const;
  bool is_wildcard() const;
  // False too if the interfaces cannot be listed.
  bool is_own() const;
  uint16_t port() const { return ntohs(storage_.sin6_port); }
  Address with_port(uint16_t port) const;
  std::string host() const;
  std::string text() const;

 private:
  uint32_t ipv4() const;
  sockaddr_in6 storage_{};  // Or a sockaddr_in, whose family and port lie in the same place.
};

enum class Purpose { connect, listen };

// Every address that "host:port" stands for, IPv4 first.
std::vector<Address> resolve(std::string_view text, Purpose purpose);
// Whether the text names a host that others may know by another address than it does itself.
bool is_host_name(std::string_view text);
// This host's address on the route to another. Nothing is sent.
Address source_towards(Address destination);
// The addresses of FARWIRE_INTERFACE, or else those that other hosts might reach, the best first.
std::vector<Address> own_addresses();

}  // namespace farwire::detail
