#include "host/network.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "host/netlink.hpp"

namespace farwire::host {
namespace {

using netlink::load;
using netlink::Row;
using netlink::Then;

// IFF_LOWER_UP, from a header that clashes with <net/if.h>. IFF_RUNNING follows it up to 1 s later.
constexpr unsigned has_carrier = 1U << 16;

IpAddress load_address(netlink::Bytes bytes) {
  return bytes.size() == sizeof(in_addr) ? IpAddress::from(load<in_addr>(bytes))
                                         : IpAddress::from(load<in6_addr>(bytes));
}

Interface* with_index(Network& network, unsigned index) {
  const auto found = std::ranges::find(network.interfaces, index, &Interface::index);
  return found == network.interfaces.end() ? nullptr : &*found;
}

Result<> read_links(Network& network) {
  return netlink::dump(RTM_GETLINK, AF_UNSPEC, sizeof(ifinfomsg), [&](const Row& row) {
    const auto link = row.header<ifinfomsg>();
    const auto name = load<std::array<char, IFNAMSIZ>>(row.attribute(IFLA_IFNAME));
    network.interfaces.push_back({
        .name = std::string(name.data(), strnlen(name.data(), name.size())),
        .index = static_cast<unsigned>(link.ifi_index),
        .mtu = load<uint32_t>(row.attribute(IFLA_MTU)),
        .up = (link.ifi_flags & IFF_UP) != 0 && (link.ifi_flags & (IFF_RUNNING | has_carrier)) != 0,
        .loopback = (link.ifi_flags & IFF_LOOPBACK) != 0,
    });
    return Then::go_on;
  });
}

// Secondary and temporary addresses come after the lasting ones of their interface.
Result<> read_addresses(Network& network) {
  std::vector<std::pair<Interface*, InterfaceAddress>> lesser;
  auto dumped = netlink::dump(RTM_GETADDR, AF_UNSPEC, sizeof(ifaddrmsg), [&](const Row& row) {
    const auto entry = row.header<ifaddrmsg>();
    Interface* interface = with_index(network, entry.ifa_index);
    const bool is_ip = entry.ifa_family == AF_INET || entry.ifa_family == AF_INET6;
    if (interface == nullptr || !is_ip || (entry.ifa_flags & IFA_F_DADFAILED) != 0) {
      return Then::go_on;
    }
    // On a point-to-point link, IFA_ADDRESS is the far end's.
    netlink::Bytes bytes = row.attribute(IFA_LOCAL);
    if (bytes.empty()) bytes = row.attribute(IFA_ADDRESS);
    const InterfaceAddress address{load_address(bytes), entry.ifa_prefixlen};
    if ((entry.ifa_flags & IFA_F_SECONDARY) != 0) {
      lesser.emplace_back(interface, address);
    } else {
      interface->addresses.push_back(address);
    }
    return Then::go_on;
  });
  for (const auto& [interface, address] : lesser) interface->addresses.push_back(address);
  return dumped;
}

unsigned outgoing_index(const Row& route) {
  const netlink::Bytes single = route.attribute(RTA_OIF);
  if (!single.empty()) return load<uint32_t>(single);
  return load<rtnexthop>(route.attribute(RTA_MULTIPATH)).rtnh_ifindex;
}

// The kernel lists routes of one prefix best first. Null if there is no default route.
Result<Interface*> find_default_route(Network& network, uint8_t family) {
  Interface* found = nullptr;
  auto dumped = netlink::dump(RTM_GETROUTE, family, sizeof(rtmsg), [&](const Row& row) {
    const auto route = row.header<rtmsg>();
    if (route.rtm_family != family || route.rtm_table != RT_TABLE_MAIN ||
        route.rtm_type != RTN_UNICAST || route.rtm_dst_len != 0) {
      return Then::go_on;
    }
    Interface* interface = with_index(network, outgoing_index(row));
    if (interface == nullptr || !interface->up) return Then::go_on;
    found = interface;
    return Then::stop;
  });
  if (!dumped) return pass_on(dumped);
  return found;
}

bool has_address(const Interface& interface, const IpAddress& ip) {
  return std::ranges::count(interface.addresses, ip, &InterfaceAddress::ip) != 0;
}

template <class Predicate>
const Interface* first(const Network& network, Predicate predicate) {
  const auto found = std::ranges::find_if(network.interfaces, predicate);
  return found == network.interfaces.end() ? nullptr : &*found;
}

const Interface* default_interface(const Network& network) {
  const auto usable = [](const Interface& it) {
    return it.up && !it.loopback && !it.addresses.empty();
  };
  const Interface* found =
      first(network, [&](const Interface& it) { return usable(it) && it.has_default_route; });
  const auto has_routable = [&](const Interface& it) {
    return usable(it) &&
           !std::ranges::all_of(it.addresses, &IpAddress::is_link_local, &InterfaceAddress::ip);
  };
  if (found == nullptr) found = first(network, has_routable);
  if (found == nullptr) found = first(network, usable);
  return found != nullptr ? found : first(network, &Interface::loopback);
}

const Interface* named_interface(const Network& network, std::string_view text) {
  const Interface* found = first(network, [&](const Interface& it) { return it.name == text; });
  const auto ip = IpAddress::parse(text);
  if (found != nullptr || !ip) return found;
  if (ip->is_loopback()) return first(network, &Interface::loopback);
  return first(network, [&](const Interface& it) { return has_address(it, *ip); });
}

std::string list_of(const std::vector<Interface>& interfaces) {
  std::string list;
  for (const Interface& interface : interfaces) {
    if (!list.empty()) list += ", ";
    list += interface.name;
    if (!interface.addresses.empty()) list += " (" + interface.addresses.front().ip.text() + ")";
  }
  return list;
}

void add_address(netlink::Question& question, uint16_t type, const IpAddress& ip) {
  const netlink::Bytes bytes = std::as_bytes(std::span(ip.bytes));
  question.add(type, ip.is_ipv4() ? bytes.last(sizeof(in_addr)) : bytes);
}

netlink::Question route_question(const IpAddress& destination,
                                 const std::optional<IpAddress>& source, uint32_t scope) {
  const bool ipv4 = destination.is_ipv4();
  const uint8_t bits = ipv4 ? 32 : 128;
  netlink::Question question(RTM_GETROUTE,
                             rtmsg{.rtm_family = static_cast<uint8_t>(ipv4 ? AF_INET : AF_INET6),
                                   .rtm_dst_len = bits,
                                   .rtm_src_len = source ? bits : uint8_t{0}});
  add_address(question, RTA_DST, destination);
  if (source) add_address(question, RTA_SRC, *source);
  if (scope != 0) question.add(RTA_OIF, std::as_bytes(std::span(&scope, 1)));
  return question;
}

Result<unsigned> mtu_of_interface(unsigned index) {
  unsigned mtu = 0;
  const netlink::Question question(RTM_GETLINK, ifinfomsg{.ifi_index = static_cast<int>(index)});
  auto asked =
      question.ask([&](const Row& link) { mtu = load<uint32_t>(link.attribute(IFLA_MTU)); });
  if (!asked) return pass_on(asked);
  return mtu;
}

}  // namespace

Result<Network> Network::read() {
  Network network;
  if (auto links = read_links(network); !links) return pass_on(links);
  std::ranges::sort(network.interfaces, {}, &Interface::index);
  if (auto addresses = read_addresses(network); !addresses) return pass_on(addresses);
  for (const int family : {AF_INET, AF_INET6}) {
    // A kernel that will not list its routes leaves the choice to the order of the interfaces.
    const auto routed = find_default_route(network, static_cast<uint8_t>(family));
    if (routed && *routed != nullptr) {
      (*routed)->has_default_route = true;
      break;
    }
  }
  return network;
}

Result<const Interface*> Network::choose(std::string_view name_or_address) const {
  const Interface* found =
      name_or_address.empty() ? default_interface(*this) : named_interface(*this, name_or_address);
  if (found == nullptr) {
    return fail(ENODEV, "no interface has the name or address '{}'; the interfaces are {}",
                name_or_address, list_of(interfaces));
  }
  return found;
}

bool Network::owns(const IpAddress& ip) const {
  return ip.is_loopback() ||
         std::ranges::any_of(interfaces, [&](const Interface& it) { return has_address(it, ip); });
}

bool Network::has_only_loopback() const {
  return std::ranges::all_of(interfaces, [](const Interface& it) {
    return it.loopback || !it.up || it.addresses.empty();
  });
}

Result<NextHop> route_to(const IpAddress& destination, std::optional<IpAddress> source,
                         uint32_t scope) {
  if (source && source->is_wildcard()) source.reset();
  const auto no_route = [&](int code, std::string_view reason) {
    return fail(code, "no route to {}{}: {}", destination.text(),
                source ? " from " + source->text() : "", reason);
  };
  if (source && source->is_ipv4() != destination.is_ipv4()) {
    return no_route(EAFNOSUPPORT, "one is IPv4 and the other IPv6");
  }
  if (!destination.is_link_local() && !destination.is_multicast()) scope = 0;

  NextHop hop{};
  bool broadcast = false;
  const auto asked = route_question(destination, source, scope).ask([&](const Row& route) {
    hop.source = source.value_or(load_address(route.attribute(RTA_PREFSRC)));
    hop.interface_index = scope != 0 ? scope : outgoing_index(route);
    hop.mtu = load<uint32_t>(Row(route.attribute(RTA_METRICS), 0).attribute(RTAX_MTU));
    broadcast = route.header<rtmsg>().rtm_type == RTN_BROADCAST;
  });
  if (!asked) {
    return no_route(asked.error().code, std::generic_category().message(asked.error().code));
  }
  if (broadcast) return no_route(ENETUNREACH, "it is a broadcast address");
  if (hop.source.is_wildcard()) return no_route(EADDRNOTAVAIL, "there is no address to send from");
  if (hop.mtu == 0) {
    auto mtu = mtu_of_interface(hop.interface_index);
    if (!mtu) return pass_on(mtu);
    hop.mtu = *mtu;
  }
  return hop;
}

unsigned roce_mtu(unsigned link_mtu, bool ipv4) {
  unsigned payload = largest_roce_mtu;
  while (payload > smallest_roce_mtu && payload + roce_overhead(ipv4) > link_mtu) payload /= 2;
  return payload;
}

}  // namespace farwire::host
