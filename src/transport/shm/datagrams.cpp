#include "transport/shm/datagrams.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/qp/datagram.hpp"
#include "core/qp/datagram_header.hpp"
#include "core/qp/queue_pair.hpp"
#include "util/log.hpp"

namespace farwire::shm {
namespace {

std::string multicast_name_of(host::SlotNumber slot) {
  return fmt::format("farwire/multicast/{}", static_cast<unsigned>(slot));
}

}  // namespace

core::DatagramService::Sent Datagrams::send_datagram(core::QueuePair& qp,
                                                     core::SendRequest& request,
                                                     bool has_worker_lock) {
  if (!request.datagram.destination.local) return Sent::out_of_reach;
  request.path = host::Path::ring;
  const host::SlotNumber slot = host::slot_of(request.datagram.qp_number);
  if (has_worker_lock) {
    assume_worker_lock();
    const Instant now = Clock::now();
    const auto other = other_users_.find(slot);
    if (other != other_users_.end() && now < other->second && links_.route(slot) == nullptr) {
      return Sent::out_of_reach;
    }
    if (auto link = links_.to(slot); !link) {
      if (link.error().code == EACCES) {
        other_users_[slot] = now + device_.worker().policy().trust_in_a_slots_user();
        return Sent::out_of_reach;
      }
      if (link.error().code != ECONNREFUSED) {
        warn("QP {:#x} drops a datagram for QP {:#x}: {}", qp.qp_num, request.datagram.qp_number,
             link.error().cause);
      }
      return Sent::lost;
    }
  }
  const Lock lock(links_.routes_lock());
  Link* link = links_.route(slot);
  if (link == nullptr) return Sent::not_yet;
  if (link->state() == Link::State::open) {
    if (link->peer_has_died()) return Sent::not_yet;
    if (const Sent sent = push_datagram(*link, qp, request); sent != Sent::not_yet) return sent;
    link->urge();
  }
  return link->time_stuck(Clock::now()) > patience_with_a_full_ring ? Sent::lost : Sent::not_yet;
}

core::DatagramService::Sent Datagrams::push_datagram(Link& link, core::QueuePair& qp,
                                                     const core::SendRequest& request) {
  const core::Destination& destination = request.datagram.destination;
  const Header header{
      .kind = Kind::datagram,
      .flags = {.has_immediate = request.has_immediate, .solicited = request.solicited},
      .to_qp = request.datagram.qp_number,
      .from_qp = qp.qp_num,
      .immediate = request.immediate,
      .length = request.length};
  const DatagramInfo info{request.datagram.queue_key, destination.service_level,
                          static_cast<uint16_t>(destination.global)};
  const size_t preamble = sizeof info + (destination.global ? sizeof(ibv_grh) : 0);
  const Link::Pushed pushed = link.push(header, preamble + request.length, [&](std::byte* body) {
    store(body, info);
    if (destination.global) store(body + sizeof info, core::global_route_header(device_, request));
    return qp.sends().buffers_of(request).gather(0, {body + preamble, request.length});
  });
  if (pushed == Link::Pushed::yes) return Sent::yes;
  return pushed == Link::Pushed::ring_full ? Sent::not_yet : Sent::bad_buffer;
}

void Datagrams::deliver(core::QueuePair& qp, const Header& header,
                        std::span<const std::byte> body) {
  if (body.size() < sizeof(DatagramInfo)) return;
  const auto info = load<DatagramInfo>(body.data());
  const size_t preamble = sizeof info + (info.has_route_header != 0 ? sizeof(ibv_grh) : 0);
  if (body.size() < preamble) return;
  const Lock lock(qp.lock());
  ibv_grh route;
  if (info.has_route_header != 0) route = load<ibv_grh>(body.data() + sizeof info);
  auto service_level = static_cast<uint8_t>(info.service_level);
  if (info.has_route_header != 0 && device_.port().identity()->is_ethernet) {
    const auto traffic_class = static_cast<uint8_t>(be32toh(route.version_tclass_flow) >> 20);
    const core::DatagramHeader seen = core::datagram_header(
        {std::bit_cast<host::IpAddress>(route.sgid), std::bit_cast<host::IpAddress>(route.dgid),
         traffic_class, route.hop_limit, 0, be16toh(route.paylen)},
        true);
    route = seen.bytes;
    service_level = seen.network_type;
  }
  qp.responder().receive_datagram({.opcode = core::Opcode::send,
                                   .path = host::Path::ring,
                                   .solicited = header.flags.solicited,
                                   .has_immediate = header.flags.has_immediate,
                                   .immediate = header.immediate,
                                   .source_qp = header.from_qp,
                                   .source_lid = device_.port().lid(),
                                   .service_level = service_level},
                                  info.queue_key, info.has_route_header != 0 ? &route : nullptr,
                                  body.subspan(preamble));
}

// Multicast

// Holding first and looking second means that of two newcomers, at least one finds the other.
Result<> Datagrams::meet_multicast_peers() {
  if (multicast_name_) return {};
  auto held = host::hold_name(multicast_name_of(links_.own_slot()));
  if (!held) return pass_on(held);
  for (unsigned number = 1; number <= host::last_slot; ++number) {
    const auto slot = static_cast<host::SlotNumber>(number);
    auto takes_part = host::is_name_held(multicast_name_of(slot));
    if (!takes_part) return pass_on(takes_part);
    if (!*takes_part) continue;
    auto link = links_.to(slot);
    if (!link && link.error().code != ECONNREFUSED && link.error().code != EACCES)
      return pass_on(link);
  }
  multicast_name_ = std::move(*held);
  return {};
}

Result<> Datagrams::join_group(const host::IpAddress& group, unsigned /*interface_index*/) {
  return meet_multicast_peers().map([&] {
    if (groups_.insert(group).second) ++presence_.groups[Presence::bucket_of(group)];
  });
}

void Datagrams::leave_group(const host::IpAddress& group) noexcept {
  if (groups_.erase(group) != 0) --presence_.groups[Presence::bucket_of(group)];
}

// The other end of a link opens first.
bool Datagrams::is_joining() const {
  return std::ranges::any_of(
      links_.all(), [](const auto& link) { return link->state() == Link::State::greeting; });
}

core::DatagramService::Sent Datagrams::send_to_group(core::QueuePair& qp,
                                                     core::SendRequest& request) {
  if (const auto met = meet_multicast_peers(); !met) {
    warn("QP {:#x} drops a multicast datagram: {}", qp.qp_num, met.error().cause);
    return Sent::lost;
  }
  const auto is_worth_waiting_for = [](Link& link) {
    return link.time_stuck(Clock::now()) <= patience_with_a_full_ring;
  };
  const size_t bucket = Presence::bucket_of(request.datagram.destination.gid);
  // All clocks start together, so that several stopped members cost no longer than one.
  bool awaits_a_greeting = false;
  audience_.clear();
  for (const auto& link : links_.all()) {
    const bool is_called = links_.route(link->peer_slot()) == link.get();
    if (link->state() == Link::State::greeting && is_called && is_worth_waiting_for(*link)) {
      awaits_a_greeting = true;
    }
    if (link->state() == Link::State::open && !link->peer_has_died() &&
        link->peer().presence().groups[bucket] != 0) {
      audience_.insert(std::ranges::upper_bound(audience_, link->peer_slot(), {}, &Link::peer_slot),
                       link.get());
    }
  }
  if (awaits_a_greeting) return Sent::not_yet;

  // No slot gets two copies, whether it has two links or a later one has held the request up.
  uint32_t& next_slot = request.ticket.first;
  for (Link* link : audience_) {
    const auto slot = static_cast<uint32_t>(link->peer_slot());
    if (slot < next_slot) continue;
    const Sent sent = push_datagram(*link, qp, request);
    if (sent == Sent::bad_buffer) return sent;
    if (sent == Sent::not_yet) {
      link->urge();
      if (is_worth_waiting_for(*link)) {
        std::ranges::for_each(audience_, [&](Link* other) { is_worth_waiting_for(*other); });
        return sent;
      }
      qp.counters().count(host::Drop::unreachable);
    }
    next_slot = slot + 1;
  }
  request.path = host::Path::ring;
  return Sent::yes;
}

[[gnu::noinline]] void Datagrams::receive(const Header& header, std::span<const std::byte> body) {
  if (core::QueuePair* qp = device_.find_qp(header.to_qp)) return deliver(*qp, header, body);
  if (header.to_qp != core::multicast_qp || body.size() < sizeof(DatagramInfo) + sizeof(ibv_grh)) {
    return;
  }
  const auto route = load<ibv_grh>(body.data() + sizeof(DatagramInfo));
  for (core::QueuePair* member : device_.groups().members(core::from_gid(route.dgid))) {
    deliver(*member, header, body);
  }
}

}  // namespace farwire::shm
