#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace farwire::host {

// An IPv6 address, or an IPv4 address in its mapped form ::ffff:a.b.c.d. The bytes are its GID.
struct IpAddress {
  std::array<uint8_t, 16> bytes{};

  static IpAddress from(in_addr address);
  static IpAddress from(const in6_addr& address);
  static std::optional<IpAddress> parse(std::string_view text);
  static IpAddress loopback(bool ipv4);
  static IpAddress wildcard(bool ipv4);

  bool is_ipv4() const;
  bool is_wildcard() const;
  bool is_loopback() const;
  bool is_link_local() const;  // IPv6 only: such an address needs a scope.
  bool is_multicast() const;
  std::string text() const;

  auto operator<=>(const IpAddress&) const = default;  // NOLINT(modernize-use-nullptr)
};

// 127.0.0.2 stands for the second device, and so on, which gives any machine several rails.
inline std::optional<unsigned> device_of_loopback(const IpAddress& ip) {
  const bool names_one = ip.is_ipv4() && ip.is_loopback() && ip.bytes[13] == 0 &&
                         ip.bytes[14] == 0 && ip.bytes[15] > 1;
  return names_one ? std::optional(ip.bytes[15] - 1U) : std::nullopt;
}

// An AF_INET or AF_INET6 socket address as a value.
struct SocketAddress {
  sa_family_t family = AF_UNSPEC;  // AF_INET6 may hold a mapped IPv4 address.
  IpAddress ip;
  uint16_t port = 0;  // In host order.
  uint32_t scope = 0;

  // Empty for any other family.
  static std::optional<SocketAddress> from(const sockaddr* address);
  sockaddr_storage storage() const;
  socklen_t length() const;
  std::string text() const;  // 192.0.2.1:7471 or [2001:db8::1]:7471
};

}  // namespace farwire::host
