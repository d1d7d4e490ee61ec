#include "cm/exchange.hpp"

#include <algorithm>

namespace farwire::cm {
namespace {

using wire::CmMessage;

// A peer at a breakpoint must not keep the other side from finishing its disconnect.
constexpr Duration disconnect_patience = 5s;
// About what Linux waits on RoCE before it reports TIMEWAIT_EXIT.
constexpr Duration time_wait_length = 2s;

template <class Body>
Body with_data(Body body, std::span<const std::byte> data) {
  std::copy_n(data.begin(), std::min(data.size(), body.private_data.size()),
              body.private_data.begin());
  return body;
}

}  // namespace

void Exchange::send(const CmMessage::Body& body) {
  owner_.send({transaction_, id_, peer_id_, body});
}

void Exchange::enter(State state, Instant deadline) {
  state_ = state;
  deadline_ = deadline;
}

void Exchange::finish(Instant now, bool timed_out) {
  enter(State::time_wait, now + time_wait_length);
  owner_.on_disconnected(timed_out);
}

void Exchange::request(const CmMessage::Body& request) {
  is_lookup_ = std::holds_alternative<wire::ServiceRequest>(request);
  transaction_ = static_cast<uint32_t>(id_);
  peer_id_ = {};
  enter(State::request_sent);
  send(request);
}

void Exchange::reply(const CmMessage::Body& reply) {
  enter(is_lookup_ ? State::closed : State::reply_sent);
  send(reply);
}

void Exchange::reject(std::span<const std::byte> private_data) {
  if (is_lookup_) {
    return reply(
        with_data(wire::ServiceReply{wire::ServiceStatus::rejected, service_id_}, private_data));
  }
  wire::Reject message{wire::Subject::other, wire::RejectReason::consumer};
  if (state_ == State::request_sent) message.reason = wire::RejectReason::timeout;
  if (state_ == State::request_received) message.subject = wire::Subject::request;
  if (state_ == State::reply_received) message.subject = wire::Subject::reply;
  enter(State::closed);
  send(with_data(message, private_data));
}

void Exchange::confirm() {
  enter(State::established);
  send(wire::ReadyToUse{});
}

void Exchange::assume_confirmed() {
  enter(State::established);
  owner_.on_established();
}

void Exchange::disconnect(Instant now) {
  if (state_ != State::established && state_ != State::reply_sent) return;
  transaction_ = uint64_t{1} << 32 | static_cast<uint32_t>(id_);
  enter(State::disconnect_sent, now + disconnect_patience);
  send(wire::DisconnectRequest{peer_qp_});
}

void Exchange::abandon(Instant now) {
  if (state_ == State::established) {
    disconnect(now);
  } else if (is_lookup_ && state_ == State::request_sent) {
    enter(State::closed);
  } else if (is_connecting()) {
    reject({});
  }
}

void Exchange::on_message(Instant now, const CmMessage& message) {
  const auto take_request = [&](bool is_lookup, uint64_t service_id, uint32_t qp_number) {
    if (state_ != State::idle) return;
    is_lookup_ = is_lookup;
    transaction_ = message.transaction;
    peer_id_ = message.from;
    service_id_ = service_id;
    peer_qp_ = qp_number;
    enter(State::request_received);
  };
  const bool awaits_reply = state_ == State::request_sent;
  const bool is_from_peer = !is_lookup_ && (awaits_reply || message.from == peer_id_);

  if (const auto* request = std::get_if<wire::ConnectRequest>(&message.body)) {
    take_request(false, request->service_id, request->qp_number);
  } else if (const auto* lookup = std::get_if<wire::ServiceRequest>(&message.body)) {
    take_request(true, lookup->service_id, 0);
  } else if (const auto* found = std::get_if<wire::ServiceReply>(&message.body)) {
    if (!awaits_reply || !is_lookup_) return;
    enter(State::closed);
    owner_.on_reply(*found);
  } else if (!is_from_peer) {
    return;
  } else if (const auto* reply = std::get_if<wire::ConnectReply>(&message.body)) {
    if (!awaits_reply) return;
    peer_id_ = message.from;
    peer_qp_ = reply->qp_number;
    enter(State::reply_received);
    owner_.on_reply(*reply);
  } else if (const auto* rejection = std::get_if<wire::Reject>(&message.body)) {
    if (is_connecting()) {
      enter(State::closed);
      owner_.on_rejected(*rejection);
    } else if (state_ == State::established || state_ == State::disconnect_sent) {
      finish(now, false);  // The peer gave up while our confirmation was on its way.
    }
  } else if (std::holds_alternative<wire::ReadyToUse>(message.body)) {
    if (state_ == State::reply_sent) assume_confirmed();
  } else if (std::holds_alternative<wire::DisconnectRequest>(message.body)) {
    owner_.send({message.transaction, id_, message.from, wire::DisconnectReply{}});
    if (state_ >= State::reply_sent && state_ <= State::disconnect_sent) finish(now, false);
  } else if (std::holds_alternative<wire::DisconnectReply>(message.body)) {
    if (state_ == State::disconnect_sent) finish(now, false);
  }
}

void Exchange::on_peer_lost(Instant now) {
  if (state_ == State::established || state_ == State::disconnect_sent) return finish(now, false);
  if (!is_connecting()) return;
  const bool awaits_reply = state_ == State::request_sent;
  enter(State::closed);
  if (!is_lookup_) {
    owner_.on_rejected({wire::Subject::other, wire::RejectReason::consumer});
  } else if (awaits_reply) {
    owner_.on_reply(wire::ServiceReply{wire::ServiceStatus::rejected});
  }
}

void Exchange::on_deadline(Instant now) {
  if (now < deadline_) return;
  if (state_ == State::disconnect_sent) return finish(now, true);
  enter(State::closed);
  owner_.on_time_wait_over();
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

}  // namespace farwire::cm
