// Multicast within a host. Every process that sends or receives it has a link to every other, and
// shows in its Presence which groups it may want. A sender puts a copy in each such ring.

#include <fmt/format.h>

#include <algorithm>

#include "core/qp/queue_pair.hpp"
#include "transport/shm/shm_transport.hpp"
#include "util/log.hpp"

namespace farwire::shm {
namespace {

std::string multicast_name_of(host::SlotNumber slot) {
  return fmt::format("farwire/multicast/{}", static_cast<unsigned>(slot));
}

}  // namespace

// Holding first and looking second means that of two newcomers, at least one finds the other.
Result<> ShmTransport::meet_multicast_peers() {
  if (multicast_name_) return {};
  auto held = host::hold_name(multicast_name_of(home_->slot));
  if (!held) return pass_on(held);
  for (unsigned number = 1; number <= host::last_slot; ++number) {
    const auto slot = static_cast<host::SlotNumber>(number);
    auto takes_part = host::is_name_held(multicast_name_of(slot));
    if (!takes_part) return pass_on(takes_part);
    if (!*takes_part) continue;
    if (auto link = link_to(slot); !link && !is_peers_fault(link.error())) return pass_on(link);
  }
  multicast_name_ = std::move(*held);
  return {};
}

Result<> ShmTransport::join_group(const host::IpAddress& group, unsigned /*interface_index*/) {
  return meet_multicast_peers().map([&] {
    if (groups_.insert(group).second) ++presence_.groups[Presence::bucket_of(group)];
  });
}

void ShmTransport::leave_group(const host::IpAddress& group) noexcept {
  if (groups_.erase(group) != 0) --presence_.groups[Presence::bucket_of(group)];
}

// The other end of a link opens first.
bool ShmTransport::is_joining() const {
  return std::ranges::any_of(
      links_, [](const auto& link) { return link->state() == Link::State::greeting; });
}

core::DatagramService::Sent ShmTransport::send_to_group(core::QueuePair& qp,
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
  for (const auto& link : links_) {
    const bool is_called = routes_[static_cast<size_t>(link->peer_slot())] == link;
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

[[gnu::noinline]] void ShmTransport::receive_for_group(const Header& header,
                                                       std::span<const std::byte> body) {
  if (header.to_qp != core::multicast_qp || body.size() < sizeof(DatagramInfo) + sizeof(ibv_grh)) {
    return;
  }
  const auto route = load<ibv_grh>(body.data() + sizeof(DatagramInfo));
  for (core::QueuePair* member : device_.groups().members(core::from_gid(route.dgid))) {
    const Lock lock(member->lock());
    receive_datagram(*member, header, body);
  }
}

}  // namespace farwire::shm
