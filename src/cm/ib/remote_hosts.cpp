#include "cm/ib/remote_hosts.hpp"

#include <algorithm>
#include <set>

namespace farwire::cm {
namespace {

constexpr Duration probe_interval = 3s;

}  // namespace

Result<Route> RemoteHosts::route(const Peer& peer) const {
  if (peer.remote.is_multicast()) {
    return fail(EHOSTUNREACH, "{} is a multicast address", peer.remote.text());
  }
  const auto source = peer.local.is_wildcard() ? std::nullopt : std::optional(peer.local);
  auto hop = host::route_to(peer.remote, source, peer.scope);
  if (!hop) return pass_on(hop);
  const host::IpAddress chosen = source.value_or(hop->source);
  // A QP sends from the address at a GID index, and its peer accepts no other than the CM's.
  device_.network().refresh();
  const core::Port& port = device_.network().port_for(chosen);
  if (!port.identity()->index_of(chosen)) {
    return fail(EADDRNOTAVAIL, "{} is reached from {}, which is not among the device's GIDs",
                peer.remote.text(), chosen.text());
  }
  return Route{chosen, peer.remote.is_link_local() ? hop->interface_index : 0,
               std::min(core::mtu_of(host::roce_mtu(hop->mtu, peer.remote.is_ipv4())), port.mtu())};
}

Result<> RemoteHosts::open() {
  if (slot_) return {};
  return port_.open(*this).map([&](host::SlotNumber slot) { slot_ = slot; });
}

std::shared_ptr<RemoteCarrier> RemoteHosts::carrier_to(Peer peer) {
  if (!peer.remote.is_link_local()) peer.scope = 0;
  if (const auto known = carriers_.find(peer); known != carriers_.end()) {
    return std::static_pointer_cast<RemoteCarrier>(known->second->shared_from_this());
  }
  return std::make_shared<RemoteCarrier>(port_, carriers_, peer,
                                         device_.network().port_for(peer.local).guid());
}

void RemoteHosts::on_mad(const Peer& peer, std::span<const std::byte> mad) {
  if (const auto message = wire::CmMessage::parse(mad)) {
    receiver_.on_message(*carrier_to(peer), *message);
  }
}

void RemoteHosts::keep_probing() { schedule(Clock::now() + probe_interval); }

// A probe is an RTU for no connection, which every CM drops. Only a closed port answers it.
void RemoteHosts::run(Instant now) {
  std::set<host::IpAddress> probed;
  for (RemoteCarrier* carrier : receiver_.waiting_carriers()) {
    if (probed.insert(carrier->peer().remote).second) carrier->send({.body = wire::ReadyToUse{}});
  }
  if (!probed.empty()) schedule(now + probe_interval);
}

}  // namespace farwire::cm
