#include "api/provider/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <limits>
#include <memory>

#include "api/support.hpp"
#include "util/descriptor.hpp"

namespace farwire::detail {
namespace {

struct HostAndPort {
  std::string host;
  uint16_t port;
};

HostAndPort split_address(std::string_view text, Purpose purpose) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    fail(Errc::invalid_argument, "the address '{}' has no port; write it as host:7471", text);
  }
  std::string_view host = trimmed(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    fail(Errc::invalid_argument, "'{}' is not valid; write IPv6 as [2001:db8::1]:7471", text);
  }
  const auto port = parse_number(trimmed(text.substr(colon + 1)), UINT16_MAX);
  if (!port || (*port == 0 && purpose == Purpose::connect)) {
    fail(Errc::invalid_argument, "the port of '{}' is not a number from 1 to 65535", text);
  }
  return {std::string(host == "*" ? "" : host), static_cast<uint16_t>(*port)};
}

std::string default_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string name, destination; routes >> name >> destination;) {
    if (destination == "00000000") return name;
    routes.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return {};
}

// Of the interfaces that are up, with their names.
std::vector<std::pair<std::string, Address>> interface_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<std::pair<std::string, Address>> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0) continue;
    found.emplace_back(entry->ifa_name, Address(entry->ifa_addr));
  }
  return found;
}

}  // namespace

Address::Address(const sockaddr* address) {
  std::memcpy(&storage_, address,
              address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
}

uint32_t Address::ipv4() const {
  sockaddr_in address;
  std::memcpy(&address, &storage_, sizeof address);
  return ntohl(address.sin_addr.s_addr);
}

bool Address::is_loopback() const {
  return is_ipv6() ? IN6_IS_ADDR_LOOPBACK(&storage_.sin6_addr) : ipv4() >> 24 == IN_LOOPBACKNET;
}

bool Address::is_wildcard() const {
  return is_ipv6() ? IN6_IS_ADDR_UNSPECIFIED(&storage_.sin6_addr) : ipv4() == INADDR_ANY;
}

bool Address::is_own() const try {
  const auto is_this = [&](const auto& entry) { return entry.second.host() == host(); };
  return is_loopback() || std::ranges::any_of(interface_addresses(), is_this);
} catch (const Error&) {
  return false;
}

Address Address::with_port(uint16_t port) const {
  Address result = *this;
  result.storage_.sin6_port = htons(port);
  return result;
}

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const in_addr four{htonl(ipv4())};
  inet_ntop(storage_.sin6_family, is_ipv6() ? static_cast<const void*>(&storage_.sin6_addr) : &four,
            text.data(), text.size());
  return text.data();
}

std::string Address::text() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host(), port()) : fmt::format("{}:{}", host(), port());
}

std::vector<Address> resolve(std::string_view text, Purpose purpose) {
  const auto [host, port] = split_address(trimmed(text), purpose);
  if (host.find('\0') != std::string::npos) {
    fail(Errc::invalid_argument, "the address '{}' has a null character", text);
  }
  const addrinfo hints{.ai_flags = purpose == Purpose::listen ? AI_PASSIVE : 0,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(), "0", &hints, &list)) {
    fail(Errc::unreachable, "cannot resolve '{}': {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const Address address = Address(entry->ai_addr).with_port(port);
    if (std::ranges::count(found, address.host(), &Address::host) == 0) found.push_back(address);
  }
  std::ranges::stable_sort(found, {}, &Address::is_ipv6);
  return found;
}

bool is_host_name(std::string_view text) {
  const std::string host = lower_case(split_address(trimmed(text), Purpose::connect).host);
  const bool is_number = host.find(':') != std::string::npos ||
                         host.find_first_not_of("0123456789.") == std::string::npos;
  return !is_number && host.find("localhost") == std::string::npos;
}

Address source_towards(Address destination) {
  const auto probe = Descriptor::from(
      socket(destination.raw()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot make a socket");
  if (!probe) fail(Errc::system, "{}", probe.error().cause);
  Address source;
  socklen_t size = sizeof source;
  if (::connect(probe->get(), destination.raw(), size) != 0 ||
      getsockname(probe->get(), source.raw(), &size) != 0) {
    fail(Errc::unreachable, "this host has no address that reaches {}: {}", destination.text(),
         errno_text(errno));
  }
  return source;
}

std::vector<Address> own_addresses() {
  const std::string_view chosen = variable("FARWIRE_INTERFACE");
  const std::vector<std::string_view> names = items_of(chosen);
  const std::string preferred = names.empty() ? default_interface() : std::string(names.front());

  std::vector<Address> found;
  for (const auto& [interface, address] : interface_addresses()) {
    // A link-local address means nothing to a peer without the name of its own interface.
    if (address.host().starts_with("fe80:")) continue;
    const auto is_named = [&](std::string_view name) {
      return std::ranges::count(names, name) != 0;
    };
    if (!names.empty() && !is_named(interface) && !is_named(address.host())) continue;
    const bool is_preferred = preferred == interface || preferred == address.host();
    found.insert(is_preferred ? found.begin() : found.end(), address);
  }
  std::ranges::stable_sort(
      found, {}, [](const Address& it) { return std::pair(it.is_loopback(), it.is_ipv6()); });
  if (found.empty()) {
    fail(Errc::unreachable, "no interface is up that has an address (FARWIRE_INTERFACE is '{}')",
         chosen);
  }
  return found;
}

}  // namespace farwire::detail
