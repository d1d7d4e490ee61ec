#include "transport/shm/initiator.hpp"

#include <sched.h>

#include "core/qp/qp_state.hpp"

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

}  // namespace

Initiator::Initiator(core::QueuePair& qp, const core::Transport& transport,
                     std::shared_ptr<Link> link, const Presence& presence)
    : Connection(qp, &transport),
      link_(std::move(link)),
      peer_(qp, *link_),
      offers_(qp, *link_),
      direct_(qp, *link_, peer_, offers_),
      next_(qp.sends().tail()),
      presence_(presence) {}

[[gnu::flatten]] std::optional<Path> Initiator::send_at_once(std::span<const std::byte> payload,
                                                             bool solicited) {
  if (payload.size() > ring_piece || !peer_.is_open() || !has_credit() ||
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
  in_doubt_ = !peer_.is_open() || !credits_hold();
  return in_doubt_ ? std::nullopt : std::optional(Path::ring);
}

[[gnu::flatten]] std::optional<Path> Initiator::write_at_once(std::span<const std::byte> payload,
                                                              uint64_t iova, uint32_t key) {
  const bool is_done = direct_.has_mapping() && payload.size() <= direct_piece &&
                       ring_is_drained() && direct_.write_at_once(payload, iova, key);
  return is_done ? std::optional(Path::map) : std::nullopt;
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
    qp().sends().complete();
  }
}

Initiator::Step Initiator::advance(SendRequest& request) {
  if (in_doubt_) [[unlikely]] {
    return settle_doubt(request);
  }
  if (!begun_) {
    if (const Step step = begin(request); step != Step::finished) return step;
  } else if (!peer_.is_open()) {
    return find_peer();
  }
  return request.opcode == Opcode::send ? send(request) : access(request);
}

Initiator::Step Initiator::begin(SendRequest& request) {
  if (const ibv_wc_status status = qp().sends().check(request); status != IBV_WC_SUCCESS)
      [[unlikely]] {
    return stop_for(status);
  }
  if (!peer_.is_open()) [[unlikely]] {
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
    withdrawals_ = peer_.record().withdrawals.load(std::memory_order_acquire);
    credits_ = peer_.record().credits.load(std::memory_order_acquire);
  }
  return receives_used_ != credits_.posted;
}

Header Initiator::next_header(Kind kind, Header::Flags flags, uint32_t length) const {
  return {.kind = kind,
          .flags = flags,
          .generation = peer_.generation(),
          .to_epoch = peer_.epoch(),
          .from_epoch = epoch_,
          .to_qp = peer_.number(),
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
    if (pushed != Link::Pushed::ring_full) return stop_for(IBV_WC_LOC_PROT_ERR);
    if (!header.flags.is_revocable) return wait_for_ring();
    // It may spin, since the call that this message replaces would have kept the thread busy too.
    return offers_.await_room() ? Step::again : wait_for_ring();
  }
  ++sequence_;
  if (header.flags.is_revocable) {
    request.ticket.is_revocable = true;
    offered_end_ = sequence_;
    offers_.note_message();
    if (!offers_.is_watching()) review_timer_.schedule(offers_.begin_watch());
    if (header.kind == Kind::read) offers_.note_wait();
  }
  offset_ += progress;
  budget_ -= std::min<uint32_t>(budget_, static_cast<uint32_t>(body_size));
  if (!header.flags.last) return Step::more;
  if (request.ticket.awaits_answer) {
    if (!header.flags.is_revocable) link_->urge();
    return Step::finished;
  }
  // A QP closes its record, or a region withdraws its credits, and then the rings are drained. So
  // if neither has happened by now, the message is as good as delivered.
  in_doubt_ = !peer_.is_open() || (qp().is_reliable() && !credits_hold());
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
    return qp().sends().buffers_of(request).gather(0, {body, request.length});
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
  if (region == nullptr) return stop_for(IBV_WC_LOC_PROT_ERR);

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
      return qp().sends().buffers_of(request).gather(offset_, {body, size});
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
  using Direct = DirectAccess::Result::Kind;
  const auto [outcome, size] = rides ? DirectAccess::Result{Direct::by_ring}
                               : direct_.goes_by_ring(request, !is_oldest())
                                   ? DirectAccess::Result{Direct::revocably}
                                   : direct_.advance(request, offset_, ring_is_drained());
  switch (outcome) {
    case Direct::moved:
      offset_ += size;
      budget_ -= std::min(budget_, size);
      request.ticket.awaits_answer = false;  // Any earlier piece by ring has been executed.
      return offset_ == request.length && !request.has_immediate ? Step::finished : Step::more;
    case Direct::again: return Step::more;
    case Direct::after_ring: return wait_for_ring();
    case Direct::peer_changed: return find_peer();
    case Direct::fault: return stop_for(IBV_WC_REM_OP_ERR);
    case Direct::local_fault:
      retire_before(sequence_);  // The atomic must not run again, and the ring is drained.
      return stop_for(IBV_WC_LOC_PROT_ERR);
    case Direct::by_ring:
    case Direct::revocably: break;
  }
  const bool is_revocable = outcome == Direct::revocably;
  return request.opcode == Opcode::write ? write_by_ring(request, is_revocable)
                                         : fetch_by_ring(request, is_revocable);
}

// Whether an operation in the peer's memory would overtake nothing.
bool Initiator::ring_is_drained() {
  if (executed_ != sequence_)
    executed_ = peer_.record().executed.load(std::memory_order_acquire).messages;
  return executed_ == sequence_ && fetching_ == 0;
}

[[gnu::noinline]] Initiator::Step Initiator::write_by_ring(SendRequest& request,
                                                           bool is_revocable) {
  const Range rest{request.remote.address + offset_, request.remote.key, request.length - offset_};
  const uint32_t size = std::min(rest.length, ring_piece);
  Header header = header_for(request, Kind::write, size);
  header.flags.is_revocable = is_revocable;
  request.ticket.awaits_answer = qp().is_reliable();
  header.flags.wants_answer = request.ticket.awaits_answer && header.flags.last;
  return push(request, header, size, sizeof rest + size, [&](std::byte* body) {
    store(body, rest);
    return qp().sends().buffers_of(request).gather(offset_, {body + sizeof rest, size});
  });
}

[[gnu::noinline]] Initiator::Step Initiator::fetch_by_ring(SendRequest& request,
                                                           bool is_revocable) {
  if (fetching_ >= fetch_window) {
    if (!is_revocable) link_->urge();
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
  header.flags.is_revocable = is_revocable;
  request.ticket.awaits_answer = true;
  const size_t body_size = sizeof rest + (is_atomic ? sizeof(core::AtomicOperands) : 0);
  const Step step = push(request, header, size, body_size, [&](std::byte* body) {
    store(body, rest);
    if (is_atomic) store(body + sizeof rest, request.remote.operands);
    return true;
  });
  if (step != Step::held_up && step != Step::again) fetching_ += fetch_cost(size);
  return step;
}

// Waits

[[gnu::noinline]] Initiator::Step Initiator::stop_for(ibv_wc_status status) {
  qp().sends().fail_in_turn(next_, status);
  if (!take_up_failure()) await_resume();
  return Step::held_up;
}

[[gnu::noinline]] Initiator::Step Initiator::wait_for_ring() {
  offers_.note_wait();
  link_->urge();
  retry_at(ring_wait_.next_look(Clock::now()));
  return Step::held_up;
}

[[gnu::noinline]] Initiator::Step Initiator::let_credits_gather() {
  retry_at(Clock::now() + qp().device().worker().policy().pause_for_credits());
  return Step::held_up;
}

// The retries come sooner than an adapter's, but we give up no earlier than it would.
[[gnu::noinline]] Initiator::Step Initiator::wait_for_receive() {
  const Instant now = Clock::now();
  if (!receive_wait_.is_waiting()) qp().sends().note_receiver_not_ready(peer_.record().rnr_timer);
  if (receive_wait_.waited(now) >=
      core::rnr_patience(qp().attributes(), peer_.record().rnr_timer)) {
    return stop_for(IBV_WC_RNR_RETRY_EXC_ERR);
  }
  retry_at(receive_wait_.next_look(now));
  return Step::held_up;
}

[[gnu::noinline]] Initiator::Step Initiator::settle_doubt(SendRequest& request) {
  if (peer_.executed() != sequence_) {
    // The peer may yet refuse it, and that must find the request.
    if (!begun_ && peer_.is_met() && !credits_hold()) {
      begun_ = true;
      request.ticket = {.first = sequence_ - 1, .receives_before = receives_used_ - 1};
    }
    return peer_.is_open() ? wait_for_ring() : find_peer();
  }
  in_doubt_ = false;
  request.ticket.awaits_answer = false;
  request.path = host::Path::ring;
  return Step::finished;
}

// The peer's QP is not, or no longer, the one that we have met.
[[gnu::noinline]] Initiator::Step Initiator::find_peer() {
  const Link::State state = link_->state();
  if (state == Link::State::greeting) {
    retry_at(ring_wait_.next_look(Clock::now()));
    return Step::held_up;
  }
  if (!is_oldest()) {
    await_resume();
    return Step::held_up;
  }
  const bool is_alive = state == Link::State::open && !link_->peer_has_died();
  if (is_alive && meet_peer()) return Step::more;

  if (!qp().is_reliable()) {
    qp().sends().complete_lost();
    start_from_oldest();
    return Step::more;
  }
  const Instant now = Clock::now();
  if (peer_wait_.waited(now) >= patience_with_peer(is_alive)) {
    return stop_for(IBV_WC_RETRY_EXC_ERR);
  }
  retry_at(peer_wait_.next_look(now));
  return Step::held_up;
}

Duration Initiator::patience_with_peer(bool is_alive) const {
  // If some of the request has left, the reason why the peer closed may still be on its way.
  if (is_alive || begun_) return core::retry_patience(qp().attributes());
  if (!link_->has_been_open()) return Duration::zero();
  return peer_.has_closed() ? core::parting_patience(qp().attributes()) : Duration::zero();
}

bool Initiator::meet_peer() {
  const auto executed = peer_.meet();
  if (!executed) return false;
  sequence_ = executed_ = answered_ = offered_end_ = executed->messages;
  receives_used_ = executed->receives;
  credits_ = {.posted = executed->receives};
  peer_wait_.reset();
  start_from_oldest();
  return true;
}

// Taking back

bool Initiator::has_offers_out() {
  if (!qp().can_send() || has_failed() || !peer_.is_open()) return false;
  complete_executed();
  const auto& sends = qp().sends();
  return !sends.empty() && (!is_oldest() || begun_) &&
         is_before(sends.front().ticket.first, offered_end_);
}

// An adapter would have sent them by now. The peer refuses whatever is left.
void Initiator::finish_offers() {
  const Lock lock(qp().lock());
  if (!offers_.is_watching()) return;
  offers_.stop();
  // The owner has claimed the oldest, and needs only its core to finish that.
  constexpr Duration patience_with_a_claim = 20ms;
  const Instant deadline = Clock::now() + patience_with_a_claim;
  for (Instant now = Clock::now(); now < deadline && has_offers_out(); now = Clock::now()) {
    if (!take_back(now)) {
      sched_yield();
      continue;
    }
    await_resume();
    return resume();
  }
}

void Initiator::review_offers(Instant now) {
  const Lock lock(qp().lock());
  if (has_offers_out()) {
    const auto [is_neglected, next] = offers_.review(now);
    if (!is_neglected || !take_back(now)) {
      if (is_neglected) link_->urge();
      review_timer_.schedule(next);
      return resume();
    }
    await_resume();
  }
  offers_.end_watch(now);
  resume();
}

bool Initiator::take_back(Instant now) {
  const SendRequest::Ticket& oldest = qp().sends().front().ticket;
  if (!oldest.is_revocable || !peer_.revoke(oldest.first)) return false;
  offers_.note_taken_back(now, sequence_ - oldest.first);
  rewind(oldest.first);
  return true;
}

// Replies

[[gnu::noinline]] void Initiator::on_reply(const Header& header, std::span<const std::byte> body) {
  // What was taken back says nothing about the requests that have its numbers now.
  if (header.from_epoch != peer_.epoch() || header.generation != peer_.generation() ||
      !qp().can_send() || has_failed()) {
    return;
  }
  if (header.kind == Kind::refused) {
    if (body.size() == sizeof(Refusal)) on_refused(header.sequence, load<Refusal>(body.data()));
    return;
  }
  if (header.kind == Kind::fetched) {
    on_fetched(header, body);
  } else {
    answered_ = header.sequence;
  }
  if (peer_.record().shares_receives) receive_wait_.reset();
  retire();
  resume();
}

void Initiator::on_fetched(const Header& header, std::span<const std::byte> data) {
  retire_before(header.sequence);
  const auto& sends = qp().sends();
  if (sends.empty() || !core::fetches(sends.front().opcode) ||
      header.length + data.size() > sends.front().length) {
    return fail(IBV_WC_BAD_RESP_ERR);
  }
  if (!qp().sends().buffers_of(sends.front()).scatter(header.length, data)) {
    return fail(IBV_WC_LOC_PROT_ERR);
  }
  fetching_ -= fetch_cost(data.size());
  answered_ = header.sequence + 1;
}

void Initiator::on_refused(uint32_t sequence, Refusal refusal) {
  retire_before(sequence);
  // A request that completed on a credit can still be refused, if its receive was unmapped since.
  const auto& sends = qp().sends();
  const bool is_pending =
      (!is_oldest() || begun_) && !is_before(sequence, sends.front().ticket.first);
  rewind(sequence);

  if (refusal.reason == Refusal::Reason::closed || !is_pending) {
    peer_.forget();
  } else if (refusal.reason == Refusal::Reason::bad_source) {
    return fail(IBV_WC_LOC_PROT_ERR);
  } else if (refusal.verdict == core::Verdict::no_receive) {
    wait_for_receive();
    return;
  } else if (refusal.reason == Refusal::Reason::verdict) {
    return fail(core::requester_status(refusal.verdict));
  }
  await_resume();
  resume();
}

// Completes the requests whose messages all come before `sequence`, and no later one.
void Initiator::retire_before(uint32_t sequence) {
  answered_ = sequence;
  auto& sends = qp().sends();
  while (!is_oldest() && !is_before(sequence, sends.front().ticket.end)) qp().sends().complete();
}

// Goes by the peer's record, which is ahead of its replies.
[[gnu::noinline]] void Initiator::complete_executed() {
  const auto& sends = qp().sends();
  const auto needs_no_data = [&] {
    return !is_oldest() &&
           !(core::fetches(sends.front().opcode) && sends.front().ticket.awaits_answer);
  };
  if (!needs_no_data() || !qp().can_send() || has_failed()) return;
  const auto executed = peer_.executed();
  while (executed && needs_no_data() && !is_before(*executed, sends.front().ticket.end)) {
    qp().sends().complete();
  }
}

// Starts again at the oldest request, with the sequence number that the peer expects.
void Initiator::rewind(uint32_t sequence) {
  if (!is_oldest() || begun_) receives_used_ = qp().sends().front().ticket.receives_before;
  credits_ = {.posted = receives_used_};
  sequence_ = executed_ = offered_end_ = sequence;
  start_from_oldest();
}

void Initiator::start_from_oldest() {
  next_ = qp().sends().head();
  offset_ = 0;
  begun_ = false;
  in_doubt_ = false;
  fetching_ = 0;
}

// The peer has died, and its last replies have been read.
void Initiator::on_link_closed() {
  if (!qp().can_send() || has_failed()) return;
  // It may have executed more than it lived to acknowledge.
  if (in_doubt_ && peer_.executed() == sequence_) {
    SendRequest& request = qp().sends().at(next_++);
    settle_doubt(request);
    request.ticket.end = sequence_;
  }
  complete_executed();
  peer_.forget();
  start_from_oldest();
  await_resume();
  resume();
}

}  // namespace farwire::shm
