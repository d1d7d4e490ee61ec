#include "transport/shm/target.hpp"

#include "memory/region_access.hpp"

namespace farwire::shm {
namespace {

using core::Opcode;
using core::Verdict;
using Reason = Refusal::Reason;

std::optional<Refusal> outcome_of(Verdict verdict) {
  if (verdict == Verdict::accepted) return std::nullopt;
  return Refusal{Reason::verdict, verdict};
}

// For buffers that `fetch(to, size)` must not touch itself.
template <class Fetch>
[[gnu::noinline]] bool scatter_in_pieces(const core::Buffers& buffers, uint32_t offset,
                                         uint32_t size, Fetch fetch) {
  std::array<std::byte, ring_piece> piece;
  for (uint32_t done = 0; done < size; done += ring_piece) {
    const uint32_t next = std::min(size - done, ring_piece);
    if (!fetch(piece.data(), next) || !buffers.scatter(offset + done, {piece.data(), next}))
      return false;
  }
  return true;
}

Epoch epoch_after(const QpRecord& record) {
  return static_cast<Epoch>(record.status % QpRecord::open_bit % UINT16_MAX + 1);
}

}  // namespace

Target::Target(core::QueuePair& qp, Presence& presence)
    : qp_(qp),
      record_(presence.qps[host::within_slot(qp.qp_num)]),
      busy_(presence.busy),
      epoch_(epoch_after(record_)),
      lid_(qp.device().port().lid()) {
  credits_.posted = qp.receives().size();
  count_shortest_receive();
  record_.executed = executed_;
  record_.claim = {.epoch = epoch_};
  record_.reliable = qp.is_reliable();
  record_.path_mtu = static_cast<uint8_t>(qp.attributes().path_mtu);
  record_.shares_receives = qp.shared_receives() != nullptr;
  record_.domain = qp.domain();
  record_.peer_qp = qp.attributes().dest_qp_num;
  record_.first_psn = qp.attributes().rq_psn;
}

[[gnu::noinline]] void Target::count_shortest_receive() {
  withdrawals_ = qp_.keys().withdrawals();
  const core::ReceiveQueue& receives = qp_.receives();
  credits_.shortest = UINT32_MAX;
  for (uint32_t position = receives.head(); position != receives.tail(); ++position) {
    credits_.shortest = std::min(credits_.shortest, usable_length(receives.at(position)));
  }
  record_.credits = credits_;
  record_.withdrawals = withdrawals_;
}

void Target::on_modified() {
  if (!qp_.can_receive()) return close();
  record_.access = qp_.attributes().qp_access_flags;
  record_.rnr_timer = qp_.attributes().min_rnr_timer;
  record_.status = QpRecord::open_in(epoch_);
}

void Target::on_request(Link& link, const Header& header, std::span<const std::byte> body) {
  const bool is_whole_send = header.kind == Kind::send && body.size() == header.length &&
                             header.sequence == executed_.messages && !awaits_resend_ &&
                             !header.flags.has_invalidate;
  if (is_whole_send &&
      qp_.responder().deliver_at_once(body, arrival_of(header, host::Path::ring),
                                      [&] { note_executed(link, header, true); })) {
    return;
  }
  take_request(link, header, body);
}

[[gnu::noinline]] void Target::take_request(Link& link, const Header& header,
                                            std::span<const std::byte> body) {
  if (header.sequence != executed_.messages || !qp_.responder().admit()) [[unlikely]] {
    if (!awaits_resend_ || !qp_.can_receive()) link.refuse(header, {Reason::closed});
    return;
  }
  // The messages behind one that was taken back are dropped as those behind a refusal are.
  awaits_resend_ = header.flags.is_revocable && !claim(link, header);
  if (awaits_resend_) return;
  if (header.flags.first) {
    received_ = 0;
    path_ = host::Path::ring;
    drops_message_ = false;
  }

  Outcome refusal;
  if (!drops_message_) [[likely]] {
    refusal = header.kind == Kind::send ? take_send(header, body) : execute(link, header, body);
    if (header.flags.has_invalidate && header.flags.last && !refusal) [[unlikely]] {
      refusal = outcome_of(qp_.responder().invalidate(header.immediate));
    }
  }
  if (refusal) [[unlikely]] {
    if (qp_.is_reliable() || refusal->reason == Reason::unreachable) {
      awaits_resend_ = true;
      return link.refuse(header, *refusal);
    }
    drops_message_ = true;
    qp_.responder().drop(refusal->verdict);
  }

  const bool delivers = header.flags.last && !drops_message_ &&
                        (header.kind == Kind::send || header.kind == Kind::send_in_place ||
                         header.flags.has_immediate);
  note_executed(link, header, delivers);
  if (delivers) qp_.responder().deliver(arrival_of(header, path_));
}

bool Target::claim(Link& link, const Header& header) {
  // A sender whose QP has stopped has been told that the request was flushed.
  const QpRecord& sender = link.peer().presence().qps[host::within_slot(header.from_qp)];
  if (sender.status.load() != QpRecord::open_in(header.from_epoch)) return false;
  QpRecord::Claim known{epoch_, header.generation, claimed_end_};
  if (!record_.claim.compare_exchange_strong(known,
                                             {epoch_, header.generation, header.sequence + 1})) {
    return false;
  }
  claimed_end_ = header.sequence + 1;
  qp_.device().worker().expect_more();
  return true;
}

// Before the completion: the program may exit on seeing that, and the peer then looks here.
void Target::note_executed(Link& link, const Header& header, bool used_receive) {
  executed_ = {executed_.messages + 1, executed_.receives + (used_receive ? 1 : 0)};
  record_.executed.store(executed_, std::memory_order_release);
  if (header.flags.wants_answer) link.acknowledge(header);
}

core::Arrival Target::arrival_of(const Header& header, host::Path path) const {
  return {.opcode = header.kind == Kind::write ? Opcode::write : Opcode::send,
          .path = path,
          .solicited = header.flags.solicited,
          .has_immediate = header.flags.has_immediate,
          .has_invalidate = header.flags.has_invalidate,
          .immediate = header.immediate,
          .length = header.length,
          .source_qp = header.from_qp,
          .source_lid = lid_,
          .service_level = qp_.attributes().ah_attr.sl};
}

Target::Outcome Target::take_send(const Header& header, std::span<const std::byte> payload) {
  // An overlong message is refused before any of it is placed.
  const auto size = static_cast<uint32_t>(payload.size());
  const Verdict verdict = qp_.responder().claim_receive(std::max(header.length, received_ + size));
  if (verdict != Verdict::accepted) return outcome_of(verdict);
  return outcome_of(qp_.responder().place(std::exchange(received_, received_ + size), payload));
}

Target::Outcome Target::execute(Link& link, const Header& header, std::span<const std::byte> body) {
  if (body.size() < sizeof(Range)) return outcome_of(Verdict::invalid_request);
  const auto range = load<Range>(body.data());
  body = body.subspan(sizeof range);
  switch (header.kind) {
    case Kind::send_in_place: return fetch_send(link, header, range);
    case Kind::write: return write(header, range, body);
    case Kind::read: return read(link, header, range);
    default:
      if (body.size() != sizeof(core::AtomicOperands)) return outcome_of(Verdict::invalid_request);
      return atomic(link, header, range, load<core::AtomicOperands>(body.data()));
  }
}

Target::Outcome Target::fetch_send(Link& link, const Header& header, const Range& source) {
  const uint64_t end = std::max<uint64_t>(header.length, uint64_t{received_} + source.length);
  if (const Outcome refusal = outcome_of(qp_.responder().claim_receive(end))) return refusal;
  for (;;) {
    const LaneHold hold = link.hold_lane(header.from_qp, source.key);
    if (const auto outcome = fetch_in_lane(link, hold.lane(), header, source)) return *outcome;
    hold.lane().clear_cancellation();
    forget_view();
  }
}

// Empty if the sender has cancelled it.
std::optional<Target::Outcome> Target::fetch_in_lane(Link& link, memory::Lane& lane,
                                                     const Header& header, const Range& source) {
  PeerMemory& peer = link.peer();
  const core::Buffers buffers = qp_.responder().receive_buffers();
  // A sender that has flushed the request has been told that its buffer is free.
  const QpRecord& sender = peer.presence().qps[host::within_slot(header.from_qp)];
  if (sender.status.load() != QpRecord::open_in(header.from_epoch)) {
    return Refusal{Reason::bad_source};
  }
  const core::RegionRecord* region =
      peer.keys().find(source.key, sender.domain, source.iova, source.length,
                       core::Right::local_read, core::Mover::kernel);
  // The sender finds out whether its key has gone, or only some of its pages.
  if (region == nullptr) return Refusal{Reason::unreachable};
  peer.look_at(*region, view_);
  uint64_t address = region->address_of(source.iova);
  if (lane.is_cancelled()) return std::nullopt;

  auto moved = PeerMemory::Moved::yes;
  const auto fetch = [&](std::byte* to, uint32_t size) {
    // Within a process, the view is the sender's own memory.
    const memory::AccessGuard guard;
    const View& view = region->is_intact() ? view_ : View::none;
    moved = link.split_copy().move(lane, PeerMemory::Direction::from_peer, view,
                                   std::exchange(address, address + size), to, size);
    return moved == PeerMemory::Moved::yes;
  };
  path_ = peer.tier_for(view_, address, source.length).value_or(host::Path::ring);
  busy_.store(true, std::memory_order_relaxed);
  const bool is_direct = buffers.are_open_to(core::Mover::processor, core::Right::local_write);
  const bool is_placed =
      is_direct ? buffers.for_each(received_, source.length, core::Right::local_write, fetch)
                : scatter_in_pieces(buffers, received_, source.length, fetch);
  busy_.store(false, std::memory_order_relaxed);
  // The sender may have been flushed meanwhile, and have put its buffer to other use.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (sender.status.load() != QpRecord::open_in(header.from_epoch)) {
    return Refusal{Reason::bad_source};
  }
  if (is_placed) {
    received_ += source.length;
    return Outcome();
  }
  // Without a cause, the receive's memory has only just begun to change.
  if (moved == PeerMemory::Moved::cancelled || (moved == PeerMemory::Moved::yes && is_direct)) {
    return std::nullopt;
  }
  if (moved == PeerMemory::Moved::yes) return outcome_of(qp_.responder().fail_receive());
  if (moved == PeerMemory::Moved::fault) return Refusal{Reason::bad_source};
  link.publish_abilities();
  return Refusal{Reason::unreachable};
}

Target::Outcome Target::write(const Header& header, const Range& rest,
                              std::span<const std::byte> payload) {
  if (payload.size() > rest.length) return outcome_of(Verdict::invalid_request);
  return outcome_of(qp_.responder().take_write(rest.key, rest.iova, rest.length,
                                               header.flags.has_immediate, payload));
}

Target::Outcome Target::read(Link& link, const Header& header, const Range& rest) {
  if (header.length > std::min(rest.length, ring_piece))
    return outcome_of(Verdict::invalid_request);
  core::Reached source;
  const Verdict verdict =
      qp_.responder().reach(Opcode::read, rest.key, rest.iova, rest.length, source);
  if (verdict != Verdict::accepted) return outcome_of(verdict);
  Header answer = header.reply(Kind::fetched, header.sequence);
  answer.length = header.immediate;
  if (link.try_reply_with(answer, header.length, [&](std::byte* body) {
        return header.length == 0 ||
               memory::copy_from_region(*source.region, body, source.memory, header.length);
      })) {
    return std::nullopt;
  }
  return read_aside(link, answer, source, header.length);
}

// For a reply that has to wait for room, or a read that fails.
[[gnu::noinline]] Target::Outcome Target::read_aside(Link& link, const Header& answer,
                                                     core::Reached source, uint32_t size) {
  std::array<std::byte, ring_piece> piece;
  const Verdict verdict = qp_.responder().read(source, {piece.data(), size});
  if (verdict == Verdict::accepted) link.reply(answer, {piece.data(), size});
  return outcome_of(verdict);
}

Target::Outcome Target::atomic(Link& link, const Header& header, const Range& word,
                               core::AtomicOperands operands) {
  const Opcode opcode = header.kind == Kind::fetch_add ? Opcode::fetch_add : Opcode::compare_swap;
  core::Reached target;
  uint64_t before = 0;
  Verdict verdict = qp_.responder().reach(opcode, word.key, word.iova, sizeof before, target);
  if (verdict == Verdict::accepted)
    verdict = qp_.responder().atomic(target, opcode, operands, before);
  if (verdict == Verdict::accepted) {
    link.reply(header.reply(Kind::fetched, header.sequence), std::as_bytes(std::span(&before, 1)));
  }
  return outcome_of(verdict);
}

}  // namespace farwire::shm
