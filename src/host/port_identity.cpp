#include "host/port_identity.hpp"

#include <algorithm>
#include <optional>

namespace farwire::host {
namespace {

using Gid = PortIdentity::Gid;

constexpr uint32_t last_unicast_lid = 0xbfff;
// A locally administered EUI-64 whose next two bytes spell "fw".
constexpr uint64_t guid_prefix = 0x0266'7700'0000'0000;

// Shared memory needs no working loopback, so its addresses count even while it is down.
std::vector<InterfaceAddress> addresses_of(const Interface& interface) {
  if (!interface.loopback || !interface.addresses.empty()) return interface.addresses;
  return {{IpAddress::loopback(true), 8}, {IpAddress::loopback(false), 128}};
}

// The address that the user named, else the first that needs no scope, else the first.
std::optional<InterfaceAddress> best_address(const std::vector<InterfaceAddress>& addresses,
                                             bool ipv4, const std::optional<IpAddress>& named) {
  std::optional<InterfaceAddress> best;
  for (const InterfaceAddress& address : addresses) {
    if (address.ip.is_ipv4() != ipv4) continue;
    if (address.ip == named) return address;
    if (!best || (best->ip.is_link_local() && !address.ip.is_link_local())) best = address;
  }
  return best;
}

uint32_t word_of(const IpAddress& ip, size_t index) {
  uint32_t word = 0;
  for (size_t byte = 0; byte < 4; ++byte) word = word << 8 | ip.bytes[index * 4 + byte];
  return word;
}

uint16_t lid_of(const InterfaceAddress& address) {
  if (!address.ip.is_ipv4() || address.prefix_length >= 32) return 1;
  const uint32_t host = word_of(address.ip, 3) & (UINT32_MAX >> address.prefix_length);
  return static_cast<uint16_t>(host == 0 ? last_unicast_lid : (host - 1) % last_unicast_lid + 1);
}

uint64_t guid_of(const IpAddress& ip) {
  if (ip.is_ipv4()) return guid_prefix | word_of(ip, 3);
  return guid_prefix | uint64_t{6} << 32 |
         (word_of(ip, 0) ^ word_of(ip, 1) ^ word_of(ip, 2) ^ word_of(ip, 3));
}

void add_addresses(std::vector<Gid>& gids, const Interface& interface, size_t limit) {
  for (const InterfaceAddress& address : addresses_of(interface)) {
    if (gids.size() < limit && std::ranges::count(gids, address.ip, &Gid::ip) == 0) {
      gids.push_back({address.ip, interface.index, interface.name});
    }
  }
}

void add_other_addresses(std::vector<Gid>& gids, const Interface& chosen, const Network& network) {
  constexpr size_t limit = PortIdentity::gid_table_length - 1;
  constexpr size_t limit_before_loopback = limit - 2;
  add_addresses(gids, chosen, limit_before_loopback);
  for (const Interface& other : network.interfaces) {
    if (other.up && !other.loopback) add_addresses(gids, other, limit_before_loopback);
  }
  for (const Interface& other : network.interfaces) {
    if (other.loopback) add_addresses(gids, other, limit);
  }
}

}  // namespace

Result<PortIdentity> PortIdentity::derive(const Settings& settings, const Network& network) {
  auto choice = network.choose(settings.interface);
  if (!choice) return pass_on(choice);
  const Interface& chosen = **choice;

  const auto addresses = addresses_of(chosen);
  const auto named = IpAddress::parse(settings.interface);
  const auto ipv4 = best_address(addresses, true, named);
  const auto ipv6 = best_address(addresses, false, named);
  if (!ipv4 && !ipv6) {
    return fail(EADDRNOTAVAIL, "interface {} has no IP address; give it one or choose another",
                chosen.name);
  }
  const InterfaceAddress primary = ipv4 ? *ipv4 : *ipv6;

  PortIdentity identity{chosen.name, guid_of(primary.ip), lid_of(primary), {}};
  for (const IpAddress& ip : {primary.ip, primary.ip, ipv6.value_or(primary).ip, primary.ip}) {
    identity.gids.push_back({ip, chosen.index, chosen.name});
  }
  add_other_addresses(identity.gids, chosen, network);
  return identity;
}

}  // namespace farwire::host
