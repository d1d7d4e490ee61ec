#include "core/qp_state.hpp"
#include "transport/shm/initiator.hpp"

namespace farwire::shm {

using core::SendRequest;

[[gnu::noinline]] Initiator::Step Initiator::fail_in_turn(ibv_wc_status status) {
  if (is_oldest()) {
    fail(status);
  } else {
    await_resume();  // The earlier requests will be answered, and then we come here again.
  }
  return Step::held_up;
}

[[gnu::noinline]] Initiator::Step Initiator::wait_for_ring() {
  link_->urge();
  retry_at(ring_wait_.next_look(Clock::now()));
  return Step::held_up;
}

// Each look at the credits takes their line from a receiver that is posting as fast as it can.
[[gnu::noinline]] Initiator::Step Initiator::let_credits_gather() {
  retry_at(Clock::now() + 3us);
  return Step::held_up;
}

// The retries come sooner than an adapter's, but we give up no earlier than it would.
[[gnu::noinline]] Initiator::Step Initiator::wait_for_receive() {
  const Instant now = Clock::now();
  if (!receive_wait_.is_waiting()) qp().note_receiver_not_ready(peer_->rnr_timer);
  if (receive_wait_.waited(now) >= core::rnr_patience(qp().attributes(), peer_->rnr_timer)) {
    return fail_in_turn(IBV_WC_RNR_RETRY_EXC_ERR);
  }
  retry_at(receive_wait_.next_look(now));
  return Step::held_up;
}

// A closed QP's record still shows how far it got, until the QP is connected again.
std::optional<uint32_t> Initiator::executed_by_peer() const {
  if (peer_status_ == 0) return std::nullopt;
  const uint32_t executed = peer_->executed.load().messages;
  if (static_cast<Epoch>(peer_->status.load()) != peer_epoch()) return std::nullopt;
  return executed;
}

[[gnu::noinline]] Initiator::Step Initiator::settle_doubt(SendRequest& request) {
  if (executed_by_peer() != sequence_) {
    // The peer may yet refuse it, and that must find the request.
    if (!begun_ && peer_status_ != 0 && !credits_hold()) {
      begun_ = true;
      request.ticket = {.first = sequence_ - 1, .receives_before = receives_used_ - 1};
    }
    return peer_is_open() ? wait_for_ring() : find_peer();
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
    qp().complete_lost_send();
    start_from_oldest();
    return Step::more;
  }
  const Instant now = Clock::now();
  if (peer_wait_.waited(now) >= patience_with_peer(is_alive)) {
    return fail_in_turn(IBV_WC_RETRY_EXC_ERR);
  }
  retry_at(peer_wait_.next_look(now));
  return Step::held_up;
}

Duration Initiator::patience_with_peer(bool is_alive) const {
  // If some of the request has left, the reason why the peer closed may still be on its way.
  if (is_alive || begun_) return core::retry_patience(qp().attributes());
  if (!link_->has_been_open()) return Duration::zero();
  const uint32_t status = link_->peer().presence().qps[host::within_slot(peer_qp_)].status.load();
  const bool closed_first = status != 0 && (status & QpRecord::open_bit) == 0;
  return closed_first ? core::parting_patience(qp().attributes()) : Duration::zero();
}

bool Initiator::meet_peer() {
  peer_ = &link_->peer().presence().qps[host::within_slot(peer_qp_)];
  const uint32_t status = peer_->status.load();
  const QpRecord::Executed executed = peer_->executed.load();
  const bool reliable = qp().is_reliable();
  // Once messages have flowed, nobody here knows which PSN an adapter would expect.
  const bool psn_fits =
      !reliable || executed.messages != 0 || peer_->first_psn == qp().attributes().sq_psn;
  if ((status & QpRecord::open_bit) == 0 || peer_->peer_qp != qp().qp_num ||
      peer_->reliable != reliable || !psn_fits) {
    return false;
  }
  peer_status_ = status;
  sequence_ = executed_ = answered_ = executed.messages;
  receives_used_ = executed.receives;
  credits_ = {.posted = executed.receives};
  peer_wait_.reset();
  start_from_oldest();
  return true;
}

[[gnu::noinline]] void Initiator::on_reply(const Header& header, std::span<const std::byte> body) {
  if (header.from_epoch != peer_epoch() || !qp().can_send() || has_failed()) {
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
  if (peer_->shares_receives) receive_wait_.reset();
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
  if (!qp().buffers_of(sends.front()).scatter(header.length, data)) {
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
    peer_status_ = 0;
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
  while (!is_oldest() && !is_before(sequence, sends.front().ticket.end)) qp().complete_send();
}

// Goes by the peer's record, which is ahead of its replies.
[[gnu::noinline]] void Initiator::complete_executed() {
  const auto& sends = qp().sends();
  const auto needs_no_data = [&] {
    return !is_oldest() &&
           !(core::fetches(sends.front().opcode) && sends.front().ticket.awaits_answer);
  };
  if (!needs_no_data() || !qp().can_send() || has_failed()) return;
  const auto executed = executed_by_peer();
  while (executed && needs_no_data() && !is_before(*executed, sends.front().ticket.end)) {
    qp().complete_send();
  }
}

// Starts again at the oldest request, with the sequence number that the peer expects.
void Initiator::rewind(uint32_t sequence) {
  if (!is_oldest() || begun_) receives_used_ = qp().sends().front().ticket.receives_before;
  credits_ = {.posted = receives_used_};
  sequence_ = executed_ = sequence;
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
  if (in_doubt_ && executed_by_peer() == sequence_) {
    SendRequest& request = qp().sends().at(next_++);
    settle_doubt(request);
    request.ticket.end = sequence_;
  }
  complete_executed();
  peer_status_ = 0;
  start_from_oldest();
  await_resume();
  resume();
}

}  // namespace farwire::shm
