// UD within a host. A datagram rides whole in the ring of its destination's process.

#include "core/qp/datagram.hpp"
#include "core/qp/queue_pair.hpp"
#include "transport/shm/shm_transport.hpp"
#include "util/log.hpp"

namespace farwire::shm {

core::DatagramService::Sent ShmTransport::send_datagram(core::QueuePair& qp,
                                                        core::SendRequest& request,
                                                        bool has_worker_lock) {
  if (!request.datagram.destination.local) return Sent::out_of_reach;
  request.path = host::Path::ring;
  const host::SlotNumber slot = host::slot_of(request.datagram.qp_number);
  if (has_worker_lock) {
    assume_worker_lock();
    const Instant now = Clock::now();
    const auto other = other_users_.find(slot);
    if (other != other_users_.end() && now < other->second && !routes_[static_cast<size_t>(slot)]) {
      return Sent::out_of_reach;
    }
    if (auto link = link_to(slot); !link) {
      if (link.error().code == EACCES) {
        other_users_[slot] = now + 1s;
        return Sent::out_of_reach;
      }
      if (link.error().code != ECONNREFUSED) {
        warn("QP {:#x} drops a datagram for QP {:#x}: {}", qp.qp_num, request.datagram.qp_number,
             link.error().cause);
      }
      return Sent::lost;
    }
  }
  const Lock lock(routes_lock_);
  Link* link = routes_[static_cast<size_t>(slot)].get();
  if (link == nullptr) return Sent::not_yet;
  if (link->state() == Link::State::open) {
    if (link->peer_has_died()) return Sent::not_yet;
    if (const Sent sent = push_datagram(*link, qp, request); sent != Sent::not_yet) return sent;
    link->urge();
  }
  return link->time_stuck(Clock::now()) > patience_with_a_full_ring ? Sent::lost : Sent::not_yet;
}

core::DatagramService::Sent ShmTransport::push_datagram(Link& link, core::QueuePair& qp,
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

[[gnu::noinline]] void ShmTransport::receive_datagram(core::QueuePair& qp, const Header& header,
                                                      std::span<const std::byte> body) {
  if (body.size() < sizeof(DatagramInfo)) return;
  const auto info = load<DatagramInfo>(body.data());
  const size_t preamble = sizeof info + (info.has_route_header != 0 ? sizeof(ibv_grh) : 0);
  if (body.size() < preamble) return;
  ibv_grh route;
  if (info.has_route_header != 0) route = load<ibv_grh>(body.data() + sizeof info);
  qp.responder().receive_datagram({.opcode = core::Opcode::send,
                                   .path = host::Path::ring,
                                   .solicited = header.flags.solicited,
                                   .has_immediate = header.flags.has_immediate,
                                   .immediate = header.immediate,
                                   .source_qp = header.from_qp,
                                   .source_lid = device_.port().lid(),
                                   .service_level = static_cast<uint8_t>(info.service_level)},
                                  info.queue_key, info.has_route_header != 0 ? &route : nullptr,
                                  body.subspan(preamble));
}

}  // namespace farwire::shm
