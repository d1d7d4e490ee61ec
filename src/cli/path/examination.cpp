#include "cli/path/examination.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <memory>
#include <system_error>

#include "cli/path/prober.hpp"

namespace farwire::cli::path {
namespace {

using fmt::format;
using host::IpAddress;
using host::PortIdentity;

struct Target {
  host::SocketAddress listener;
  IpAddress source;
};

// The address of that family which --interface chose, if it was given.
std::optional<IpAddress> chosen_source(const Settings& settings, const PortIdentity& identity,
                                       bool ipv4) {
  const IpAddress& ip = identity.gids[ipv4 ? 1 : 2].ip;
  if (settings.interfaces.empty() || ip.is_ipv4() != ipv4) return std::nullopt;
  return ip;
}

Result<Target> aim_at(const host::SocketAddress& address, const Settings& settings,
                      const PortIdentity& identity) {
  const IpAddress& ip = address.ip;
  if (ip.is_multicast() || ip.is_wildcard()) {
    return fail(EINVAL, "{} is not the address of one host", ip.text());
  }
  uint32_t scope = address.scope;
  if (ip.is_link_local() && scope == 0) scope = identity.interface_index;
  return host::route_to(ip, chosen_source(settings, identity, ip.is_ipv4()), scope)
      .map([&](const host::NextHop& hop) {
        return Target{endpoint(ip, settings.udp_port, scope), hop.source};
      });
}

// The first of the peer's addresses that has a route.
Result<Target> find_target(const std::string& peer, const Settings& settings,
                           const PortIdentity& identity) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (const int code = getaddrinfo(peer.c_str(), nullptr, &hints, &list); code != 0) {
    return fail(ENOENT, "cannot find the host '{}': {}", peer, gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  Result<Target> target = fail(ENOENT, "the host '{}' has no IP address", peer);
  for (const addrinfo* entry = list; entry != nullptr && !target; entry = entry->ai_next) {
    if (const auto address = host::SocketAddress::from(entry->ai_addr)) {
      target = aim_at(*address, settings, identity);
    }
  }
  return target;
}

std::string how_to_open(uint16_t port, std::string_view where) {
  return format(
      "Allow UDP to port {}, from any source port, in the firewall of {} and in any "
      "between, such as a cloud's security group.",
      port, where);
}

Finding no_answer(const Observations& seen) {
  const uint16_t port = seen.as_sent.to.port;
  const std::string peer = seen.as_sent.to.ip.text();
  const std::string opening = how_to_open(port, "each host");
  const std::string starting =
      format("Start `farwire doctor --listen` on {} first, with the same --udp-port.", peer);
  switch (seen.error) {
    case 0:
      return {Verdict::broken,
              format("no answer from {}: UDP port {} is blocked, or the host is down", peer, port),
              format("{} {} If the listener says that probes arrive, the block is on the way back.",
                     opening, starting)};
    case ECONNREFUSED:
      return {Verdict::broken,
              format("{} refuses UDP port {}: nothing listens there, or a firewall rejects it",
                     peer, port),
              format("{} {}", starting, opening)};
    case EPERM:
      return {Verdict::broken, format("UDP port {} is blocked by this host's own firewall", port),
              how_to_open(port, "this host")};
    default:
      return {Verdict::broken,
              format("{} cannot be reached ({}): it is down, or UDP port {} is blocked", peer,
                     std::generic_category().message(seen.error), port),
              format("Check the address and the routes. {}", opening)};
  }
}

Finding way_out(const Observations& seen) {
  if (!seen.peer) return no_answer(seen);
  return {Verdict::ok, format("{} reaches {} ({})", seen.as_sent.from.ip.text(),
                              seen.as_sent.to.text(), seen.peer->name)};
}

Finding way_back(const Observations& seen) {
  const uint16_t port = seen.as_sent.to.port;
  if (seen.peer_is_here) return {Verdict::ok, "not tested: the peer is this host"};
  if (seen.echo) return {Verdict::ok, format("the peer reaches {}", seen.echo->as_seen.to.text())};
  return {Verdict::broken, format("UDP port {} is blocked on the way to this host", port),
          seen.as_seen != seen.as_sent
              ? "The NAT may be the cause; mend that first."
              : "A rule that lets replies in is not enough. " + how_to_open(port, "this host")};
}

Finding translation(const Observations& seen) {
  const auto rewritten = [](const Flow& sent, const Flow& arrived) {
    return Finding{Verdict::broken,
                   format("NAT turns {} -> {} into {} -> {}, which breaks the ICRC of every packet",
                          sent.from.text(), sent.to.text(), arrived.from.text(), arrived.to.text()),
                   "Use addresses that are routed as they are: the host's network for a container "
                   "(--network host), a pod's address rather than a service's, or a tunnel such as "
                   "WireGuard."};
  };
  if (seen.as_seen != seen.as_sent) return rewritten(seen.as_sent, seen.as_seen);
  if (seen.echo && seen.echo->as_seen != seen.echo->as_sent) {
    return rewritten(seen.echo->as_sent, seen.echo->as_seen);
  }
  return {Verdict::ok, "none: addresses and ports arrive as they were sent"};
}

bool leaves_by_another_interface(const Observations& seen, const PortIdentity& identity) {
  const auto source =
      std::ranges::find(identity.gids, seen.as_sent.from.ip, &PortIdentity::Gid::ip);
  return source != identity.gids.end() && source->interface_index != identity.interface_index;
}

Finding packet_size(const Observations& seen, const PortIdentity& identity,
                    const Introduction& peer) {
  const unsigned passing = seen.echo ? std::min(seen.size_out, seen.size_back) : seen.size_out;
  const std::string ports =
      format("the port's MTU is {} here and {} there, which takes packets of {} bytes",
             identity.mtu, peer.port_mtu, seen.size_needed);
  if (passing >= seen.size_needed) return {Verdict::ok, format("{}; they pass", ports)};
  const std::string finding =
      format("the path's MTU is too small: {}, but the largest that passed had {}", ports, passing);
  if (leaves_by_another_interface(seen, identity)) {
    return {Verdict::broken, finding,
            format("The ports follow the MTU of {}, but this path leaves from {}. Give both hosts "
                   "the --interface of this path.",
                   identity.interface_name, seen.as_sent.from.ip.text())};
  }
  const std::string raising =
      format("Raise the MTU of every link on the path to {} or more", seen.size_needed);
  const bool fits_any =
      passing >= host::smallest_roce_mtu + host::roce_overhead(seen.as_sent.to.ip.is_ipv4());
  return {Verdict::broken, finding,
          fits_any ? format("{}, or lower that of both hosts' interfaces, which their ports "
                            "follow. Here: ip link set dev {} mtu {}",
                            raising, identity.interface_name, passing)
                   : raising + "."};
}

Finding lids(const Observations& seen, const PortIdentity& identity, const Introduction& peer) {
  if (identity.is_ethernet) return {Verdict::ok, "not used: the port is Ethernet"};
  if (seen.peer_is_here || identity.address_of(peer.lid) == seen.as_sent.to.ip) {
    return {Verdict::ok, format("LID {} leads to the peer", peer.lid)};
  }
  return {Verdict::limited,
          format("the peer's LID, {}, does not lead to {}: LIDs reach only the IPv4 subnet of {}",
                 peer.lid, seen.as_sent.to.ip.text(), identity.interface_name),
          "Run programs with --link ethernet on both hosts, so that they use GIDs. Those that use "
          "rdma_cm need no change."};
}

}  // namespace

Result<Report> examine(const Settings& settings, const std::string& peer,
                       std::chrono::seconds patience) {
  auto network = host::Network::read();
  if (!network) return pass_on(network);
  auto identity =
      PortIdentity::derive(settings, *network).map([](auto ports) { return ports.front(); });
  if (!identity) return pass_on(identity);
  auto target = find_target(peer, settings, *identity);
  if (!target) return pass_on(target);
  auto prober = Prober::open(target->source, target->listener, network->owns(target->listener.ip),
                             Introduction::of_this_host(*identity));
  if (!prober) return pass_on(prober);

  const Observations& seen = prober->measure(Clock::now() + patience);
  Report report;
  report.add("way out", way_out(seen));
  if (seen.peer) {
    report.add("way back", way_back(seen));
    report.add("NAT", translation(seen));
    report.add("MTU", packet_size(seen, *identity, *seen.peer));
    report.add("LIDs", lids(seen, *identity, *seen.peer));
  }
  report.conclude("RoCEv2 can pass between these hosts.",
                  "RoCEv2 cannot pass between these hosts until what is broken is mended.");
  prober->finish(report.usable());
  return report;
}

}  // namespace farwire::cli::path
