#include "transport/shm/direct_access.hpp"

namespace farwire::shm {

using core::Mover;
using core::Opcode;
using core::SendRequest;
using host::Path;

bool DirectAccess::write_at_once(std::span<const std::byte> payload, uint64_t iova, uint32_t key) {
  // The line is on its way while the checks run. With a wrong guess nothing happens.
  if (view_.covers(iova, payload.size())) prefetch_for_writing(view_.at(iova));
  const LaneHold hold = link_.hold_lane(peer_.number(), key);
  if (!peer_.is_open()) return false;
  const core::RegionRecord* region =
      peer_
          .check_access(Opcode::write, key, iova, static_cast<uint32_t>(payload.size()),
                        Mover::processor)
          .region;
  if (region == nullptr || region->serial != view_.serial) return false;
  const uint64_t address = region->address_of(iova);
  if (!view_.covers(address, payload.size())) return false;
  const auto moved =
      link_.peer().write(hold.lane(), view_, address, payload.data(), payload.size());
  return moved == PeerMemory::Moved::yes;
}

DirectAccess::Result DirectAccess::advance(SendRequest& request, uint32_t offset,
                                           bool is_ring_drained) {
  const PeerMemory& peer = link_.peer();
  if (!peer.maps() && !peer.copies()) return {Kind::by_ring};
  std::optional<memory::AccessGuard> guard;
  if (peer.is_this_process()) guard.emplace();  // The view is then the region's own memory.
  const LaneHold hold = link_.hold_lane(peer_.number(), request.remote.key);
  const Result outcome = advance_in(hold.lane(), request, offset, is_ring_drained);
  if (outcome.kind == Kind::again) hold.lane().clear_cancellation();
  return outcome;
}

DirectAccess::Result DirectAccess::advance_in(memory::Lane& lane, SendRequest& request,
                                              uint32_t offset, bool is_ring_drained) {
  if (!peer_.is_unchanged()) [[unlikely]] {
    return {Kind::peer_changed};
  }
  PeerMemory& peer = link_.peer();
  const uint64_t iova = request.remote.address + offset;
  const uint32_t rest = request.length - offset;
  const core::RemoteAccess granted =
      peer_.check_access(request.opcode, request.remote.key, iova, rest, Mover::kernel);
  if (granted.region == nullptr) [[unlikely]] {
    const bool is_done = granted.verdict == core::Verdict::accepted && is_ring_drained;
    if (is_done) request.path = peer.copies() ? Path::copy : Path::map;
    if (!is_done && granted.verdict == core::Verdict::accepted && offers_.is_watching())
      return {Kind::after_ring};
    return {is_done ? Kind::moved : Kind::by_ring};
  }

  // Where either side's memory is fragile, only a cross-memory call may touch it.
  const bool is_atomic = core::is_atomic(request.opcode);
  const core::Buffers buffers = qp_.sends().posted_buffers_of(request);
  const bool is_intact =
      granted.region->is_intact() && (is_atomic || buffers.are_open_to(Mover::processor));
  if (!is_intact && !buffers.are_open_to(Mover::kernel)) return {Kind::by_ring};
  peer.look_at(*granted.region, view_);
  const View& view = is_intact ? view_ : View::none;
  const uint64_t address = granted.region->address_of(iova);
  // The owner may not have waited for us, so the record may be another's now.
  if (lane.is_cancelled()) [[unlikely]] {
    forget_view();
    return {Kind::again};
  }

  const uint32_t size = std::min(rest, direct_piece);
  const std::optional<Path> tier = peer.tier_for(view, address, size);
  if (!tier || (is_atomic && tier != Path::map)) return {Kind::by_ring};
  const bool is_revocable = tier == Path::copy && may_be_revoked(request);
  // find_view() leaves the serial out while it waits for a file that it could map.
  const bool is_unmapped = tier == Path::copy && view_.memory == nullptr && view_.serial != 0;
  unmapped_key_ = is_unmapped ? std::optional(request.remote.key) : std::nullopt;
  if (!is_ring_drained) [[unlikely]] {
    // Following offers into the ring would make a request depend on an owner that it does not need.
    if (rest > short_payload || (!is_revocable && offers_.is_watching())) return {Kind::after_ring};
    return {is_revocable ? Kind::revocably : Kind::by_ring};
  }
  if (is_revocable) offers_.begin_call();
  const Kind moved = move(lane, request, offset, view, address, size);
  if (moved == Kind::moved) {
    if (is_revocable) offers_.end_call();
    request.path = std::min(request.path, *tier);
    return {moved, size};
  }
  // By ring, each side's own copy tells whose memory is at fault, and its owner says why.
  return {moved == Kind::fault && !is_intact ? Kind::by_ring : moved};
}

DirectAccess::Kind DirectAccess::move(memory::Lane& lane, SendRequest& request, uint32_t offset,
                                      const View& view, uint64_t address, uint32_t size) {
  const core::Buffers buffers = qp_.sends().buffers_of(request);
  if (core::is_atomic(request.opcode)) {
    const auto before =
        link_.peer().atomic(lane, request.opcode, view.at(address), request.remote.operands);
    if (!before) return Kind::again;
    return buffers.scatter(0, std::as_bytes(std::span(&*before, 1))) ? Kind::moved
                                                                     : Kind::local_fault;
  }

  const bool writes = request.opcode == Opcode::write;
  const auto direction = writes ? PeerMemory::Direction::to_peer : PeerMemory::Direction::from_peer;
  auto moved = PeerMemory::Moved::not_this_way;
  const auto move_piece = [&](std::byte* local, uint32_t piece) {
    moved = link_.split_copy().move(lane, direction, view, std::exchange(address, address + piece),
                                    local, piece);
    return moved == PeerMemory::Moved::yes;
  };
  if (buffers.for_each(offset, size, writes ? core::Right::local_read : core::Right::local_write,
                       move_piece, view.memory != nullptr ? Mover::processor : Mover::kernel)) {
    return Kind::moved;
  }
  if (moved == PeerMemory::Moved::cancelled) return Kind::again;
  // The ring's path also reports a local key that has gone bad.
  return moved == PeerMemory::Moved::fault ? Kind::fault : Kind::by_ring;
}

}  // namespace farwire::shm
