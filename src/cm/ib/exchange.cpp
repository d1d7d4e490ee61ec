#include "cm/ib/exchange.hpp"

namespace farwire::cm {
namespace {

using wire::CmMessage;
using wire::RejectReason;
using wire::Subject;

constexpr RejectReason stale_connection{10};

// Timeouts travel as the exponent of 4.096 us x 2^n. These are 17 s and 137 s.
constexpr uint8_t patience_asked = 22;
constexpr uint8_t most_patience_granted = 25;

Duration duration_of(uint8_t exponent) { return 4096ns * (int64_t{1} << exponent); }

template <class Body>
Body with_data(Body body, std::span<const std::byte> data) {
  std::copy_n(data.begin(), std::min(data.size(), body.private_data.size()),
              body.private_data.begin());
  return body;
}

}  // namespace

void Exchange::answer(const CmMessage& message, const CmMessage::Body& body) {
  owner_->send({message.transaction, id_, message.from, body});
}

void Exchange::send_and_keep(const CmMessage::Body& body) {
  kept_ = {transaction_, id_, peer_id_, body};
  owner_->send(*kept_);
}

void Exchange::enter(State state, Instant ends_at) {
  state_ = state;
  state_ends_at_ = ends_at;
  retry_at_ = never;
  kept_.reset();
}

// Sends a message that needs an answer.
void Exchange::ask(Instant now, State state, const CmMessage::Body& body) {
  if (state == State::disconnect_sent) {
    enter(state, now + disconnect_patience);
  } else {
    enter(state, is_lossy() ? now + connect_patience : never);
  }
  start_repeating(now);
  send_and_keep(body);
}

void Exchange::start_repeating(Instant now) {
  if (!is_lossy()) return;
  retry_interval_ = first_retry;
  retry_at_ = now + retry_interval_;
}

// Nothing acknowledges the last word, so it is repeated for as long as the peer may ask again.
void Exchange::close_with(Instant now, const CmMessage::Body& body) {
  const bool is_unasked = state_ == State::request_sent || state_ == State::reply_sent;
  enter(State::closed, is_lossy() ? now + connect_patience : never);
  // A peer that owes us an answer asks nothing, so it is told a few times.
  if (is_unasked) start_repeating(now);
  send_and_keep(body);
}

// The passive side stays a while, or a late copy of the request would pass for a new one.
void Exchange::close(Instant now) {
  enter(State::closed, is_lossy() && is_passive_ ? now + time_wait_length : never);
}

void Exchange::finish(Instant now, bool timed_out) {
  enter(State::time_wait, now + time_wait_length);
  owner_->on_disconnected(timed_out);
}

void Exchange::request(Instant now, const CmMessage::Body& request) {
  is_lookup_ = std::holds_alternative<wire::ServiceRequest>(request);
  peer_id_ = {};
  ask(now, State::request_sent, request);
}

void Exchange::reply(Instant now, const CmMessage::Body& reply) {
  if (is_lookup_) return close_with(now, reply);
  ask(now, State::reply_sent, reply);
}

void Exchange::reject(Instant now, std::span<const std::byte> private_data) {
  if (is_lookup_) {
    return reply(now, with_data(wire::ServiceReply{wire::ServiceStatus::rejected, service_id_},
                                private_data));
  }
  wire::Reject message{Subject::other, RejectReason::consumer};
  if (state_ == State::request_sent) message.reason = RejectReason::timeout;
  if (state_ == State::request_received) message.subject = Subject::request;
  if (state_ == State::reply_received) message.subject = Subject::reply;
  close_with(now, with_data(message, private_data));
}

void Exchange::confirm() {
  enter(State::established);
  owner_->send({transaction_, id_, peer_id_, wire::ReadyToUse{}});
}

void Exchange::assume_confirmed() {
  enter(State::established);
  owner_->on_established();
}

void Exchange::disconnect(Instant now) {
  if (state_ != State::established && state_ != State::reply_sent) return;
  transaction_ = uint64_t{1} << 32 | static_cast<uint32_t>(id_);
  ask(now, State::disconnect_sent, wire::DisconnectRequest{peer_qp_});
}

void Exchange::abandon(Instant now) {
  // Under loss the peer may be established already, and would never ask for a lost REJ again.
  if (state_ == State::established || (state_ == State::reply_sent && is_lossy())) {
    disconnect(now);
  } else if (is_lookup_ && state_ == State::request_sent) {
    close(now);
  } else if (is_connecting()) {
    reject(now, {});
  }
}

void Exchange::on_message(Instant now, const CmMessage& message) {
  const bool awaits_reply = state_ == State::request_sent;
  // Once one process has the request, what others say to copies of it does not count.
  const bool knows_peer = peer_id_ != wire::CommunicationId{};
  const bool is_from_peer = !is_lookup_ && (!knows_peer || message.from == peer_id_);

  if (const auto* request = std::get_if<wire::ConnectRequest>(&message.body)) {
    on_request(now, message, request->service_id, request->qp_number);
  } else if (const auto* lookup = std::get_if<wire::ServiceRequest>(&message.body)) {
    on_request(now, message, lookup->service_id, 0);
  } else if (const auto* found = std::get_if<wire::ServiceReply>(&message.body)) {
    if (!awaits_reply || !is_lookup_) return;
    close(now);
    owner_->on_reply(*found);
  } else if (!is_from_peer) {
    return;
  } else if (const auto* reply = std::get_if<wire::ConnectReply>(&message.body)) {
    on_reply(message, *reply);
  } else if (const auto* receipt = std::get_if<wire::Receipt>(&message.body)) {
    on_receipt(now, message, *receipt);
  } else if (const auto* rejection = std::get_if<wire::Reject>(&message.body)) {
    // The next request may have a smaller MTU, and a copy of this rejection must not end that too.
    if (awaits_reply && rejection->reason == RejectReason::invalid_path_mtu) {
      if (message.transaction != transaction_) return;
      ++transaction_;
    }
    on_rejection(now, *rejection);
  } else if (std::holds_alternative<wire::ReadyToUse>(message.body)) {
    if (state_ == State::reply_sent) assume_confirmed();
  } else if (std::holds_alternative<wire::DisconnectRequest>(message.body)) {
    on_disconnect_request(now, message);
  } else if (std::holds_alternative<wire::DisconnectReply>(message.body)) {
    if (state_ == State::disconnect_sent) finish(now, false);
  }
}

void Exchange::on_request(Instant now, const CmMessage& message, uint64_t service_id,
                          uint32_t qp_number) {
  const bool is_lookup = std::holds_alternative<wire::ServiceRequest>(message.body);
  if (state_ == State::idle) {
    is_lookup_ = is_lookup;
    is_passive_ = true;
    transaction_ = message.transaction;
    peer_id_ = message.from;
    service_id_ = service_id;
    peer_qp_ = qp_number;
    enter(State::request_received);
    // If the program is slow, the peer learns our id before it repeats itself.
    if (is_lossy() && !is_lookup) retry_at_ = now + first_retry / 2;
    return;
  }
  if (!is_passive_ || is_lookup != is_lookup_ || message.from != peer_id_) return;
  if (kept_) return owner_->send(*kept_);
  if (is_lookup_) return;
  if (state_ == State::request_received) {
    answer(message, wire::Receipt{Subject::request, patience_asked});
  } else if (state_ >= State::time_wait) {
    answer(message, wire::Reject{Subject::request, stale_connection});
  }
}

void Exchange::on_reply(const CmMessage& message, const wire::ConnectReply& reply) {
  if (is_passive_) return;
  if (state_ == State::request_sent) {
    peer_id_ = message.from;
    peer_qp_ = reply.qp_number;
    enter(State::reply_received);
    owner_->on_reply(reply);
  } else if (state_ == State::reply_received) {
    answer(message, wire::Receipt{Subject::reply, patience_asked});
  } else if (state_ == State::established || state_ == State::disconnect_sent) {
    answer(message, wire::ReadyToUse{});
  } else if (state_ == State::closed && kept_) {
    answer(message, kept_->body);
  }
}

// The repeats go on, since they are what brings a lost rejection back.
void Exchange::on_receipt(Instant now, const CmMessage& message, const wire::Receipt& receipt) {
  const bool is_awaited = (state_ == State::request_sent && receipt.subject == Subject::request) ||
                          (state_ == State::reply_sent && receipt.subject == Subject::reply);
  // With the id, the next copy of our rejection can find its process among those of the host.
  if (state_ == State::closed && kept_) kept_->to = message.from;
  if (!is_awaited) return;
  peer_id_ = message.from;
  const Duration asked = duration_of(std::min(receipt.service_timeout, most_patience_granted));
  state_ends_at_ = std::max(state_ends_at_, now + asked + connect_patience);
}

void Exchange::on_rejection(Instant now, const wire::Reject& rejection) {
  if (is_connecting()) {
    close(now);
    owner_->on_rejected(rejection);
  } else if (state_ == State::established || state_ == State::disconnect_sent) {
    finish(now, false);  // The peer gave up while our confirmation was on its way.
  }
}

void Exchange::on_disconnect_request(Instant now, const CmMessage& message) {
  answer(message, wire::DisconnectReply{});
  // The reply was lost or overtaken.
  if (state_ == State::request_sent) {
    return on_rejection(now, {Subject::other, RejectReason::consumer});
  }
  // So was the confirmation: only a peer that has sent one disconnects.
  if (state_ == State::reply_sent) assume_confirmed();
  if (state_ >= State::reply_received && state_ <= State::disconnect_sent) finish(now, false);
}

void Exchange::on_peer_lost(Instant now, RejectReason reason) {
  if (!is_lookup_) return on_rejection(now, {Subject::other, reason});
  if (!is_connecting()) return;
  close(now);
  if (is_passive_) return;
  owner_->on_reply(wire::ServiceReply{reason == RejectReason::invalid_service_id
                                          ? wire::ServiceStatus::unsupported
                                          : wire::ServiceStatus::rejected});
}

void Exchange::on_deadline(Instant now) {
  if (now < deadline()) return;
  if (state_ == State::request_received) {
    retry_at_ = never;
    owner_->send({transaction_, id_, peer_id_, wire::Receipt{Subject::request, patience_asked}});
  } else if (now < state_ends_at_) {
    retry_interval_ = std::min(2 * retry_interval_, longest_retry);
    const bool is_last = state_ == State::closed && retry_interval_ == longest_retry;
    retry_at_ = is_last ? never : now + retry_interval_;
    owner_->send(*kept_);
  } else if (state_ == State::disconnect_sent) {
    finish(now, true);
  } else if (state_ == State::time_wait) {
    enter(State::closed);
    owner_->on_time_wait_over();
  } else if (state_ == State::closed) {
    state_ends_at_ = retry_at_ = never;
  } else {
    give_up(now);
  }
}

void Exchange::give_up(Instant now) {
  if (is_lookup_) {
    close(now);
  } else {
    close_with(now, wire::Reject{Subject::other, RejectReason::timeout});
  }
  owner_->on_unanswered(is_passive_ ? Subject::reply : Subject::request);
}

CmMessage no_such_service(const CmMessage& request) {
  CmMessage answer{.transaction = request.transaction, .to = request.from};
  if (const auto* lookup = std::get_if<wire::ServiceRequest>(&request.body)) {
    answer.body = wire::ServiceReply{wire::ServiceStatus::unsupported, lookup->service_id};
  } else {
    answer.body = wire::Reject{wire::Subject::request, wire::RejectReason::invalid_service_id};
  }
  return answer;
}

std::optional<CmMessage> answer_to_stray(const CmMessage& message) {
  CmMessage answer{message.transaction, message.to, message.from};
  if (std::holds_alternative<wire::DisconnectRequest>(message.body)) {
    answer.body = wire::DisconnectReply{};
  } else if (std::holds_alternative<wire::ConnectReply>(message.body)) {
    answer.body = wire::Reject{Subject::reply, RejectReason::invalid_communication_id};
  } else {
    return std::nullopt;
  }
  return answer;
}

}  // namespace farwire::cm
