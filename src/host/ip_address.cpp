#include "host/ip_address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace farwire::host {
namespace {

// RFC 4291, 2.5.5.2.
constexpr std::array<uint8_t, 12> mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t ipv4_offset = mapped_prefix.size();

}  // namespace

IpAddress IpAddress::from(in_addr address) {
  IpAddress ip;
  std::ranges::copy(mapped_prefix, ip.bytes.begin());
  std::memcpy(&ip.bytes[ipv4_offset], &address, sizeof address);
  return ip;
}

IpAddress IpAddress::from(const in6_addr& address) {
  IpAddress ip;
  std::memcpy(ip.bytes.data(), &address, sizeof address);
  return ip;
}

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  if (in_addr ipv4{}; inet_pton(AF_INET, terminated.c_str(), &ipv4) == 1) return from(ipv4);
  if (in6_addr ipv6{}; inet_pton(AF_INET6, terminated.c_str(), &ipv6) == 1) return from(ipv6);
  return std::nullopt;
}

IpAddress IpAddress::loopback(bool ipv4) {
  return ipv4 ? from(in_addr{htonl(INADDR_LOOPBACK)}) : from(in6addr_loopback);
}

IpAddress IpAddress::wildcard(bool ipv4) { return ipv4 ? from(in_addr{INADDR_ANY}) : IpAddress{}; }

bool IpAddress::is_ipv4() const {
  return std::equal(mapped_prefix.begin(), mapped_prefix.end(), bytes.begin());
}

bool IpAddress::is_wildcard() const { return *this == wildcard(is_ipv4()); }

bool IpAddress::is_loopback() const {
  return is_ipv4() ? bytes[ipv4_offset] == IN_LOOPBACKNET : *this == loopback(false);
}

bool IpAddress::is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

bool IpAddress::is_multicast() const {
  return is_ipv4() ? (bytes[ipv4_offset] & 0xf0) == 0xe0 : bytes[0] == 0xff;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  if (is_ipv4()) return inet_ntop(AF_INET, &bytes[ipv4_offset], buffer.data(), buffer.size());
  return inet_ntop(AF_INET6, bytes.data(), buffer.data(), buffer.size());
}

std::optional<SocketAddress> SocketAddress::from(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET) {
    sockaddr_in in{};
    std::memcpy(&in, address, sizeof in);
    return SocketAddress{AF_INET, IpAddress::from(in.sin_addr), ntohs(in.sin_port), 0};
  }
  if (address->sa_family == AF_INET6) {
    sockaddr_in6 in{};
    std::memcpy(&in, address, sizeof in);
    return SocketAddress{AF_INET6, IpAddress::from(in.sin6_addr), ntohs(in.sin6_port),
                         in.sin6_scope_id};
  }
  return std::nullopt;
}

sockaddr_storage SocketAddress::storage() const {
  sockaddr_storage result{};
  if (family == AF_INET) {
    sockaddr_in in{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&in.sin_addr, &ip.bytes[ipv4_offset], sizeof in.sin_addr);
    std::memcpy(&result, &in, sizeof in);
  } else if (family == AF_INET6) {
    sockaddr_in6 in{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = scope};
    std::memcpy(&in.sin6_addr, ip.bytes.data(), sizeof in.sin6_addr);
    std::memcpy(&result, &in, sizeof in);
  }
  return result;
}

socklen_t SocketAddress::length() const {
  switch (family) {
    case AF_INET: return sizeof(sockaddr_in);
    case AF_INET6: return sizeof(sockaddr_in6);
    default: return 0;
  }
}

std::string SocketAddress::text() const {
  if (ip.is_ipv4()) return fmt::format("{}:{}", ip.text(), port);
  return fmt::format("[{}]:{}", ip.text(), port);
}

}  // namespace farwire::host
