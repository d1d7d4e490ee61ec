#include "host/port_identity.hpp"

#include <algorithm>
#include <functional>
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

// The bits that number the hosts of an IPv4 subnet. Zero if the address lies in none.
uint32_t host_mask_of(const InterfaceAddress& address) {
  return address.ip.is_ipv4() && address.prefix_length < 32 ? UINT32_MAX >> address.prefix_length
                                                            : 0;
}

// Hosts with no subnet cannot be reached by LID. Their LIDs still differ, so that a program which
// tries is told so, and does not talk to its own host.
uint16_t lid_for(const InterfaceAddress& address) {
  const uint32_t mask = host_mask_of(address);
  const uint32_t host = word_of(address.ip, 3) & (mask != 0 ? mask : UINT16_MAX);
  return static_cast<uint16_t>(host == 0 ? last_unicast_lid : (host - 1) % last_unicast_lid + 1);
}

uint64_t guid_of(const IpAddress& ip) {
  if (ip.is_ipv4()) return guid_prefix | word_of(ip, 3);
  return guid_prefix | uint64_t{6} << 32 |
         (word_of(ip, 0) ^ word_of(ip, 1) ^ word_of(ip, 2) ^ word_of(ip, 3));
}

unsigned mtu_of(const Interface& interface, Wire wire, bool has_ipv6) {
  return wire == Wire::shm ? largest_roce_mtu : roce_mtu(interface.mtu, !has_ipv6);
}

bool looks_like_ethernet(const Settings& settings) {
  if (settings.wire == Wire::iwarp) return true;
  if (settings.link == Link::automatic) return settings.wire == Wire::roce;
  return settings.link == Link::ethernet;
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

constexpr size_t own_gid_count = 4;

Result<PortIdentity> identity_on(const Interface& chosen, unsigned index, const Settings& settings,
                                 const Network& network) {
  const auto addresses = addresses_of(chosen);
  const auto named = IpAddress::parse(settings.interface_of_device(index));
  const auto ipv4 = best_address(addresses, true, named);
  const auto ipv6 = best_address(addresses, false, named);
  if (!ipv4 && !ipv6) {
    return fail(EADDRNOTAVAIL, "interface {} has no IP address; give it one or choose another",
                chosen.name);
  }

  const InterfaceAddress primary = ipv4 ? *ipv4 : *ipv6;
  const bool stays_active = settings.interfaces.empty() &&
                            (settings.wire == Wire::automatic || settings.wire == Wire::shm);
  PortIdentity identity{.device_index = index,
                        .device_name = settings.name_of_device(index),
                        .interface_name = chosen.name,
                        .interface_index = chosen.index,
                        .address = primary,
                        .is_up = chosen.up || stays_active,
                        .stays_active = stays_active,
                        .is_ethernet = looks_like_ethernet(settings),
                        .gid_type = looks_like_ethernet(settings) && settings.wire != Wire::iwarp
                                        ? IBV_GID_TYPE_ROCE_V2
                                        : IBV_GID_TYPE_IB,
                        .mtu = mtu_of(chosen, settings.wire, ipv6.has_value()),
                        .guid = guid_of(primary.ip) | uint64_t{index} << 36,
                        .lid = lid_for(primary)};
  for (const IpAddress& ip : {primary.ip, primary.ip, ipv6.value_or(primary).ip, primary.ip}) {
    identity.gids.push_back({ip, chosen.index, chosen.name});
  }
  add_other_addresses(identity.gids, chosen, network);
  return identity;
}

// Gives each address that is new the first empty entry after the interface's own.
void add_new_addresses(PortIdentity& port, const Network& network) {
  for (const Interface& interface : network.interfaces) {
    for (const auto& [ip, prefix_length] : interface.addresses) {
      // Each container that starts brings such an address, which no peer would use.
      const bool is_noise = ip.is_link_local() && interface.index != port.interface_index;
      if (!interface.up || is_noise || port.index_of(ip)) continue;
      auto entry = std::find_if(port.gids.begin() + own_gid_count, port.gids.end(),
                                std::mem_fn(&Gid::is_empty));
      if (entry == port.gids.end() && port.gids.size() == PortIdentity::gid_table_length - 1)
        return;
      if (entry == port.gids.end()) entry = port.gids.emplace(entry);
      *entry = {ip, interface.index, interface.name};
    }
  }
}

}  // namespace

Result<std::vector<PortIdentity>> PortIdentity::derive(const Settings& settings,
                                                       const Network& network) {
  auto count = settings.device_count();
  if (!count) return pass_on(count);
  std::vector<PortIdentity> ports;
  for (unsigned index = 0; index < *count; ++index) {
    auto port =
        network.choose(settings.interface_of_device(index)).and_then([&](const auto* chosen) {
          return identity_on(*chosen, index, settings, network);
        });
    if (!port) return pass_on(port);
    for (const PortIdentity& earlier : ports) {
      if (settings.interfaces.size() > 1 && earlier.address.ip == port->address.ip) {
        return fail(EINVAL, "--interface names {} twice; --devices gives several devices on it",
                    port->interface_name);
      }
    }
    ports.push_back(std::move(*port));
  }
  return ports;
}

Result<std::vector<PortIdentity>> PortIdentity::read(const Settings& settings) {
  return Network::read().and_then(
      [&](const Network& network) { return derive(settings, network); });
}

PortIdentity PortIdentity::following(const Settings& settings, const Network& network) const {
  // It may have been renamed, or removed and made again.
  const auto& all = network.interfaces;
  auto own = std::ranges::find(all, interface_index, &Interface::index);
  if (own == all.end()) own = std::ranges::find(all, interface_name, &Interface::name);

  PortIdentity next = *this;
  next.is_up = stays_active || (own != all.end() && own->up);
  std::vector<Gid> own_gids(own_gid_count);
  if (stays_active) std::copy_n(gids.begin(), own_gid_count, own_gids.begin());
  if (own != all.end()) {
    const auto fresh = identity_on(*own, device_index, settings, network);
    next.interface_name = own->name;
    next.interface_index = own->index;
    if (fresh) next.mtu = fresh->mtu;
    // Between two leases an interface has only its link-local address, which is no successor.
    if (fresh && (!fresh->address.ip.is_link_local() || address.ip.is_link_local())) {
      next.address = fresh->address;
      next.lid = fresh->lid;
      std::copy_n(fresh->gids.begin(), own_gid_count, own_gids.begin());
    }
  }

  for (size_t index = 0; index < gids.size(); ++index) {
    if (!gids[index].is_empty() && network.owns(gids[index].ip)) continue;
    next.gids[index] = index < own_gid_count ? own_gids[index] : Gid{};
  }
  add_new_addresses(next, network);
  return next;
}

std::optional<uint8_t> PortIdentity::index_of(const IpAddress& ip) const {
  const auto found = std::ranges::find(gids, ip, &Gid::ip);
  if (found == gids.end() || found->is_empty()) return std::nullopt;
  return static_cast<uint8_t>(found - gids.begin());
}

std::optional<IpAddress> PortIdentity::address_of(uint16_t peer_lid) const {
  if (peer_lid == lid) return address.ip;
  const uint32_t mask = host_mask_of(address);
  if (peer_lid == 0 || peer_lid > last_unicast_lid || mask == 0 || address.ip.is_loopback())
    return {};

  const uint32_t ours = word_of(address.ip, 3);
  const auto with_number = [&](uint64_t host) {
    return IpAddress::from(in_addr{htonl((ours & ~mask) | static_cast<uint32_t>(host))});
  };
  // RFC 3021: a subnet of two addresses has two hosts, and no broadcast address.
  if (mask == 1) {
    const IpAddress other = with_number(~ours & mask);
    if (lid_for({other, address.prefix_length}) != peer_lid) return {};
    return other;
  }
  const uint64_t our_number = std::max(ours & mask, 1U);
  uint64_t host = (our_number - 1) / last_unicast_lid * last_unicast_lid + peer_lid;
  if (host >= mask && host > last_unicast_lid) host -= last_unicast_lid;
  if (host >= mask) return {};
  return with_number(host);
}

uint16_t PortIdentity::lid_of(const IpAddress& peer) const {
  const uint16_t candidate = lid_for({peer, address.prefix_length});
  return address_of(candidate) == peer ? candidate : 0;
}

}  // namespace farwire::host
