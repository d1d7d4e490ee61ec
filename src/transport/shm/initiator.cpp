#include "transport/shm/initiator.hpp"

namespace farwire::shm {
namespace {

using core::Mover;
using core::Opcode;
using core::SendRequest;
using host::Path;

// One call copies no more than this before it lets go of its locks.
constexpr uint32_t bytes_per_call = 4 * direct_piece;
// Reads by ring that one QP has in flight.
constexpr uint32_t fetch_window = 8 * ring_piece;
// Up to here, a second copy through the ring costs less than waiting for the ring to drain.
constexpr uint32_t short_payload = 4096;

}  // namespace

Initiator::Initiator(core::QueuePair& qp, const core::Transport& transport,
                     std::shared_ptr<Link> link, const Presence& presence)
    : Connection(qp, &transport),
      link_(std::move(link)),
      peer_qp_(qp.attributes().dest_qp_num),
      next_(qp.sends().tail()),
      presence_(presence) {}

[[gnu::flatten]] std::optional<Path> Initiator::send_at_once(std::span<const std::byte> payload,
                                                             bool solicited) {
  if (payload.size() > ring_piece || !peer_is_open() || !has_credit() ||
      payload.size() > credits_.shortest || !credits_hold()) {
    return std::nullopt;
  }
  const Header header =
      next_header(Kind::send, {.first = true, .last = true, .solicited = solicited},
                  static_cast<uint32_t>(payload.size()));
  const bool is_pushed = link_->try_push(header, payload.size(), [&](std::byte* body) {
    copy_payload(body, payload.data(), payload.size());
    return true;
  });
  if (!is_pushed) return std::nullopt;
  ++sequence_;
  ++receives_used_;
  in_doubt_ = !peer_is_open() || !credits_hold();
  return in_doubt_ ? std::nullopt : std::optional(Path::ring);
}

[[gnu::flatten]] std::optional<Path> Initiator::write_at_once(std::span<const std::byte> payload,
                                                              uint64_t iova, uint32_t key) {
  if (view_.memory == nullptr || payload.size() > direct_piece || !ring_is_drained()) {
    return std::nullopt;
  }
  // The line is on its way while the checks run. With a wrong guess nothing happens.
  if (view_.covers(iova, payload.size())) prefetch_for_writing(view_.at(iova));
  const LaneHold hold = link_->hold_lane(peer_qp_, key);
  if (!peer_is_open()) return std::nullopt;
  const core::RegionRecord* region =
      check_access(Opcode::write, key, iova, static_cast<uint32_t>(payload.size()),
                   Mover::processor)
          .region;
  if (region == nullptr || region->serial != view_.serial) return std::nullopt;
  const uint64_t address = region->address_of(iova);
  if (!view_.covers(address, payload.size())) return std::nullopt;
  const auto moved =
      link_->peer().write(hold.lane(), view_, address, payload.data(), payload.size());
  return moved == PeerMemory::Moved::yes ? std::optional(Path::map) : std::nullopt;
}

// By the peer's own rule. Hold a lane, and see first that the peer is open.
core::RemoteAccess Initiator::check_access(Opcode opcode, uint32_t key, uint64_t iova,
                                           uint32_t length, Mover mover) {
  const core::RemoteRules rules{peer_->domain, peer_->access.load(std::memory_order_relaxed)};
  return core::check_remote_access(link_->peer().keys(), rules, opcode, key, iova, length, mover);
}

[[gnu::flatten]] void Initiator::transmit() {
  const auto& sends = qp().sends();
  budget_ = bytes_per_call;
  has_fetched_credits_ = false;
  while (next_ != sends.tail()) {
    SendRequest& request = sends.at(next_);
    const Step step = advance(request);
    if (step == Step::held_up) return;
    ring_wait_.reset();
    if (step == Step::finished) {
      request.ticket.end = sequence_;
      ++next_;
      offset_ = 0;
      begun_ = false;
      retire();
    }
    if (budget_ == 0 && next_ != sends.tail()) [[unlikely]] {
      return retry_at(Instant{});
    }
  }
}

void Initiator::retire() {
  auto& sends = qp().sends();
  while (sends.head() != next_) {
    const SendRequest::Ticket& ticket = sends.front().ticket;
    if (ticket.awaits_answer && is_before(answered_, ticket.end)) return;
    qp().complete_send();
  }
}

Initiator::Step Initiator::advance(SendRequest& request) {
  if (in_doubt_) [[unlikely]] {
    return settle_doubt(request);
  }
  if (!begun_) {
    if (const Step step = begin(request); step != Step::finished) return step;
  } else if (!peer_is_open()) {
    return find_peer();
  }
  return request.opcode == Opcode::send ? send(request) : access(request);
}

Initiator::Step Initiator::begin(SendRequest& request) {
  if (const ibv_wc_status status = qp().check(request); status != IBV_WC_SUCCESS) [[unlikely]] {
    return fail_in_turn(status);
  }
  if (!peer_is_open()) [[unlikely]] {
    return find_peer();
  }
  if (request.fenced && fetching_ != 0) [[unlikely]] {
    await_resume();
    return Step::held_up;
  }
  if (is_oldest()) answered_ = sequence_;  // Or a long run on credits would leave it a lap behind.
  request.ticket = {.first = sequence_, .receives_before = receives_used_};
  request.path = Path::ring;
  if (request.consumes_receive() && uses_credits()) {
    if (receives_used_ == credits_.posted) {
      if (std::exchange(has_fetched_credits_, true)) return let_credits_gather();
      if (!has_credit()) return wait_for_receive();
    }
    ++receives_used_;
    receive_wait_.reset();
  }
  begun_ = true;
  return Step::finished;
}

bool Initiator::has_credit() {
  if (receives_used_ == credits_.posted && uses_credits()) {
    withdrawals_ = peer_->withdrawals.load(std::memory_order_acquire);
    credits_ = peer_->credits.load(std::memory_order_acquire);
  }
  return receives_used_ != credits_.posted;
}

Header Initiator::next_header(Kind kind, Header::Flags flags, uint32_t length) const {
  return {.kind = kind,
          .flags = flags,
          .to_epoch = peer_epoch(),
          .from_epoch = epoch_,
          .to_qp = peer_qp_,
          .from_qp = qp().qp_num,
          .sequence = sequence_,
          .length = length};
}

Header Initiator::header_for(const SendRequest& request, Kind kind, uint32_t size) const {
  Header header = next_header(kind,
                              {.first = sequence_ == request.ticket.first,
                               .last = offset_ + size == request.length,
                               .has_immediate = request.has_immediate,
                               .has_invalidate = request.has_invalidate,
                               .solicited = request.solicited},
                              request.length);
  header.immediate = request.immediate;
  return header;
}

// Sends one message, which takes the request `progress` bytes further.
template <class Fill>
Initiator::Step Initiator::push(SendRequest& request, const Header& header, uint32_t progress,
                                size_t body_size, Fill fill) {
  const Link::Pushed pushed = link_->push(header, body_size, fill);
  if (pushed != Link::Pushed::yes) [[unlikely]] {
    return pushed == Link::Pushed::ring_full ? wait_for_ring() : fail_in_turn(IBV_WC_LOC_PROT_ERR);
  }
  ++sequence_;
  offset_ += progress;
  budget_ -= std::min<uint32_t>(budget_, static_cast<uint32_t>(body_size));
  if (!header.flags.last) return Step::more;
  if (request.ticket.awaits_answer) {
    link_->urge();
    return Step::finished;
  }
  // A QP closes its record, or a region withdraws its credits, and then the rings are drained. So
  // if neither has happened by now, the message is as good as delivered.
  in_doubt_ = !peer_is_open() || (qp().is_reliable() && !credits_hold());
  return in_doubt_ ? Step::more : Step::finished;
}

Initiator::Step Initiator::send(SendRequest& request) {
  if (request.length > ring_piece) [[unlikely]] {
    return send_long(request);
  }
  Header header = header_for(request, Kind::send, request.length);
  // `shortest` is 0 behind an SRQ or a receive that is not valid.
  const bool surely_fits = std::max(request.length, 1U) <= credits_.shortest &&
                           !request.has_invalidate && credits_hold();
  header.flags.wants_answer = request.ticket.awaits_answer = qp().is_reliable() && !surely_fits;
  return push(request, header, request.length, request.length, [&](std::byte* body) {
    return qp().buffers_of(request).gather(0, {body, request.length});
  });
}

// One piece of a Send that is too long for one message. Where the peer can fetch it, it stays put.
[[gnu::noinline]] Initiator::Step Initiator::send_long(SendRequest& request) {
  const ibv_sge* segment = request.segments().data();
  uint32_t skipped = offset_;
  for (; skipped >= segment->length; ++segment) skipped -= segment->length;
  const Range source{segment->addr + skipped, segment->lkey,
                     std::min(segment->length - skipped, direct_piece)};
  const core::RegionRecord* region = qp().keys().find_local(
      {source.iova, source.length, source.key}, qp().domain(), core::Right::local_read);
  if (region == nullptr) return fail_in_turn(IBV_WC_LOC_PROT_ERR);

  const WindowRecord& window = presence_.windows[region->index];
  const bool copies = link_->their_end().copies;
  const bool maps = link_->their_end().maps && window.pages.size != 0 && region->is_intact();
  const bool is_open = qp().keys().find(source.key, qp().domain(), source.iova, source.length,
                                        core::Right::local_read, Mover::kernel) != nullptr;
  const bool in_place = source.length > short_payload && is_open &&
                        (copies || (maps && window.pages.file == FileRange::arena &&
                                    window.covers(region->address_of(source.iova), source.length)));
  const uint32_t size = in_place ? source.length : std::min(source.length, ring_piece);

  Header header = header_for(request, in_place ? Kind::send_in_place : Kind::send, size);
  header.flags.wants_answer = header.flags.last;
  request.ticket.awaits_answer = true;
  if (!in_place) {
    return push(request, header, size, size, [&](std::byte* body) {
      return qp().buffers_of(request).gather(offset_, {body, size});
    });
  }
  request.path = maps ? Path::map : Path::copy;
  return push(request, header, size, sizeof source, [&](std::byte* body) {
    store(body, source);
    return true;
  });
}

Initiator::Step Initiator::access(SendRequest& request) {
  const bool is_all_placed = request.length != 0 && offset_ == request.length;
  // A short Write rides with its immediate, which has to take the ring anyway.
  const bool rides = request.has_immediate && (is_all_placed || request.length <= short_payload);
  switch (rides ? Direct::by_ring : access_directly(request)) {
    case Direct::moved:
      request.ticket.awaits_answer = false;  // Any earlier piece by ring has been executed.
      return offset_ == request.length && !request.has_immediate ? Step::finished : Step::more;
    case Direct::again: return Step::more;
    case Direct::after_ring: return wait_for_ring();
    case Direct::peer_changed: return find_peer();
    case Direct::fault: return fail_in_turn(IBV_WC_REM_OP_ERR);
    case Direct::local_fault:
      retire_before(sequence_);  // The atomic must not run again, and the ring is drained.
      return fail_in_turn(IBV_WC_LOC_PROT_ERR);
    case Direct::by_ring: break;
  }
  return request.opcode == Opcode::write ? write_by_ring(request) : fetch_by_ring(request);
}

Initiator::Direct Initiator::access_directly(SendRequest& request) {
  const PeerMemory& peer = link_->peer();
  if (!peer.maps() && !peer.copies()) return Direct::by_ring;
  std::optional<memory::AccessGuard> guard;
  if (peer.is_this_process()) guard.emplace();  // The view is then the region's own memory.
  const LaneHold hold = link_->hold_lane(peer_qp_, request.remote.key);
  const Direct outcome = access_in_lane(request, hold.lane());
  if (outcome == Direct::again) hold.lane().clear_cancellation();
  return outcome;
}

Initiator::Direct Initiator::access_in_lane(SendRequest& request, memory::Lane& lane) {
  if (peer_->status.load() != peer_status_) [[unlikely]] {
    return Direct::peer_changed;
  }
  PeerMemory& peer = link_->peer();
  const uint64_t iova = request.remote.address + offset_;
  const uint32_t rest = request.length - offset_;
  const core::RemoteAccess granted =
      check_access(request.opcode, request.remote.key, iova, rest, Mover::kernel);
  if (granted.region == nullptr) [[unlikely]] {
    const bool is_done = granted.verdict == core::Verdict::accepted && ring_is_drained();
    if (is_done) request.path = peer.copies() ? Path::copy : Path::map;
    return is_done ? Direct::moved : Direct::by_ring;
  }

  // Where either side's memory is fragile, only a cross-memory call may touch it.
  const bool is_atomic = core::is_atomic(request.opcode);
  const core::Buffers buffers = qp().posted_buffers_of(request);
  const bool is_intact =
      granted.region->is_intact() && (is_atomic || buffers.are_open_to(Mover::processor));
  if (!is_intact && !buffers.are_open_to(Mover::kernel)) return Direct::by_ring;
  peer.look_at(*granted.region, view_);
  const View& view = is_intact ? view_ : View::none;
  const uint64_t address = granted.region->address_of(iova);
  // The owner may not have waited for us, so the record may be another's now.
  if (lane.is_cancelled()) [[unlikely]] {
    forget_view();
    return Direct::again;
  }

  const uint32_t size = std::min(rest, direct_piece);
  const std::optional<Path> tier = peer.tier_for(view, address, size);
  if (!tier || (is_atomic && tier != Path::map)) return Direct::by_ring;
  if (!ring_is_drained()) [[unlikely]] {
    return rest <= short_payload ? Direct::by_ring : Direct::after_ring;
  }

  const Direct moved = move_directly(request, lane, view, address, size);
  if (moved == Direct::moved) {
    request.path = std::min(request.path, *tier);
    offset_ += size;
    budget_ -= std::min(budget_, size);
  }
  // By ring, each side's own copy tells whose memory is at fault, and its owner says why.
  return moved == Direct::fault && !is_intact ? Direct::by_ring : moved;
}

Initiator::Direct Initiator::move_directly(SendRequest& request, memory::Lane& lane,
                                           const View& view, uint64_t address, uint32_t size) {
  const core::Buffers buffers = qp().buffers_of(request);
  if (core::is_atomic(request.opcode)) {
    const auto before =
        link_->peer().atomic(lane, request.opcode, view.at(address), request.remote.operands);
    if (!before) return Direct::again;
    return buffers.scatter(0, std::as_bytes(std::span(&*before, 1))) ? Direct::moved
                                                                     : Direct::local_fault;
  }

  const bool writes = request.opcode == Opcode::write;
  auto moved = PeerMemory::Moved::not_this_way;
  const auto move = [&](std::byte* local, uint32_t piece) {
    const uint64_t remote = std::exchange(address, address + piece);
    moved = writes ? link_->peer().write(lane, view, remote, local, piece)
                   : link_->peer().read(lane, view, remote, local, piece);
    return moved == PeerMemory::Moved::yes;
  };
  if (buffers.for_each(offset_, size, writes ? core::Right::local_read : core::Right::local_write,
                       move, view.memory != nullptr ? Mover::processor : Mover::kernel)) {
    return Direct::moved;
  }
  if (moved == PeerMemory::Moved::cancelled) return Direct::again;
  // The ring's path also reports a local key that has gone bad.
  return moved == PeerMemory::Moved::fault ? Direct::fault : Direct::by_ring;
}

// Whether an operation in the peer's memory would overtake nothing.
bool Initiator::ring_is_drained() {
  if (executed_ != sequence_) executed_ = peer_->executed.load(std::memory_order_acquire).messages;
  return executed_ == sequence_ && fetching_ == 0;
}

[[gnu::noinline]] Initiator::Step Initiator::write_by_ring(SendRequest& request) {
  const Range rest{request.remote.address + offset_, request.remote.key, request.length - offset_};
  const uint32_t size = std::min(rest.length, ring_piece);
  Header header = header_for(request, Kind::write, size);
  request.ticket.awaits_answer = qp().is_reliable();
  header.flags.wants_answer = request.ticket.awaits_answer && header.flags.last;
  return push(request, header, size, sizeof rest + size, [&](std::byte* body) {
    store(body, rest);
    return qp().buffers_of(request).gather(offset_, {body + sizeof rest, size});
  });
}

[[gnu::noinline]] Initiator::Step Initiator::fetch_by_ring(SendRequest& request) {
  if (fetching_ >= fetch_window) {
    link_->urge();
    await_resume();
    return Step::held_up;
  }
  const Range rest{request.remote.address + offset_, request.remote.key, request.length - offset_};
  const uint32_t size = std::min(rest.length, ring_piece);
  const bool is_atomic = core::is_atomic(request.opcode);
  const Kind atomic = request.opcode == Opcode::fetch_add ? Kind::fetch_add : Kind::compare_swap;
  Header header = header_for(request, is_atomic ? atomic : Kind::read, size);
  header.immediate = offset_;
  header.length = size;
  request.ticket.awaits_answer = true;
  const size_t body_size = sizeof rest + (is_atomic ? sizeof(core::AtomicOperands) : 0);
  const Step step = push(request, header, size, body_size, [&](std::byte* body) {
    store(body, rest);
    if (is_atomic) store(body + sizeof rest, request.remote.operands);
    return true;
  });
  if (step != Step::held_up) fetching_ += fetch_cost(size);
  return step;
}

}  // namespace farwire::shm
