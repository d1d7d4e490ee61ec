#include "transport/roce/receiver.hpp"

namespace farwire::roce {
namespace {

using core::Opcode;
using core::Verdict;
using wire::Aeth;
using wire::NakCode;
using wire::Verb;

constexpr uint32_t packets_per_burst = 64;

NakCode nak_for(Verdict verdict) {
  if (verdict == Verdict::access_error) return NakCode::remote_access;
  return verdict == Verdict::broken_receive ? NakCode::remote_operation : NakCode::invalid_request;
}

}  // namespace

void Receiver::on_request(const wire::Packet& packet) {
  if (!channel_.qp.responder().admit()) return;
  if (!channel_.qp.is_reliable()) return on_unreliable(packet);
  const wire::Psn psn = packet.headers.psn;
  if (psn != expected_ && !has_begun_) [[unlikely]] {
    explain_first_psn(psn);
  }
  if (psn - expected_ < 0) return on_duplicate(packet);
  if (psn != expected_) return on_gap(psn);

  has_begun_ = true;
  const Verdict verdict = execute(packet);
  if (verdict != Verdict::accepted) return refuse(psn, verdict);
  last_ahead_.reset();
  if (packet.headers.verb != Verb::send && packet.headers.verb != Verb::write) {
    acknowledgement_.reset();  // The response stands for it.
    send_data(Channel::most_packets_per_read);
  } else if (packet.headers.wants_ack || packet.headers.last || acknowledgement_) {
    // Even unasked: the program may end on seeing this message, before the one that asks has come.
    acknowledgement_ = {.psn = psn, .aeth = positive()};
  }
}

// A little ahead, the first packets may only have been lost.
void Receiver::explain_first_psn(wire::Psn psn) {
  constexpr int32_t widest_window = 1024;
  if (const int32_t ahead = psn - expected_; ahead > 0 && ahead <= widest_window) return;
  has_begun_ = true;
  explain("peer-request", "QP {:#x} has rq_psn {:#x}, and its peer begins with PSN {:#x}",
          channel_.qp.qp_num, expected_.value(), psn.value());
}

// UC drops the message that a gap or an error falls in, and starts again with the next.
void Receiver::on_unreliable(const wire::Packet& packet) {
  const bool breaks_off = message_ && (packet.headers.first || packet.headers.psn != expected_);
  if (breaks_off) {
    message_.reset();
    channel_.qp.counters().count(host::Drop::incomplete);
  }
  if (!message_ && !packet.headers.first) return;
  expected_ = packet.headers.psn;
  const Verdict verdict = take_data(packet);
  if (verdict == Verdict::accepted) return;
  message_.reset();
  channel_.qp.responder().drop(verdict);
}

void Receiver::on_duplicate(const wire::Packet& packet) {
  const wire::Headers& headers = packet.headers;
  if (headers.verb == Verb::send || headers.verb == Verb::write) {
    // A NAK that is waiting to go acknowledges as much.
    if (!acknowledgement_)
      acknowledge(expected_.previous(), Aeth::Kind::ack, Aeth::no_credit_count);
    return;
  }
  // The requester has gone back, and will ask again for everything after this.
  std::erase_if(answers_, [&](const Answer& answer) { return answer.psn - headers.psn >= 0; });
  if (answers_.size() >= core::limits::reads_in_flight) return;
  if (headers.verb == Verb::read) {
    if (channel_.packets_for(headers.length) > static_cast<uint32_t>(expected_ - headers.psn))
      return;
    // It may be a stray copy from long ago, so a region that has gone since is no error.
    const auto access =
        channel_.qp.responder().judge(Opcode::read, headers.key, headers.address, headers.length);
    if (access.verdict != Verdict::accepted) return;
    answers_.push_back({headers.psn, false, true, headers.key, headers.length, headers.address});
  } else {
    const auto done = std::find_if(atomics_.rbegin(), atomics_.rend(),
                                   [&](const auto& atomic) { return atomic.psn == headers.psn; });
    if (done == atomics_.rend()) return;
    answers_.push_back({.psn = headers.psn, .is_atomic = true, .address_or_value = done->original});
  }
  send_data(Channel::most_packets_per_read);
}

// One NAK for each pass of the requester that lacks the packet, not for each packet after it.
void Receiver::on_gap(wire::Psn psn) {
  const bool is_new_pass = !last_ahead_ || psn - *last_ahead_ <= 0;
  last_ahead_ = psn;
  if (is_new_pass) acknowledge(expected_, Aeth::Kind::nak, static_cast<uint8_t>(NakCode::sequence));
}

Verdict Receiver::execute(const wire::Packet& packet) {
  const wire::Headers& headers = packet.headers;
  if (headers.verb == Verb::send || headers.verb == Verb::write) return take_data(packet);
  if (message_ || answers_.size() >= core::limits::reads_in_flight) return Verdict::invalid_request;
  return headers.verb == Verb::read ? start_read(headers) : execute_atomic(headers);
}

Verdict Receiver::take_data(const wire::Packet& packet) {
  const wire::Headers& headers = packet.headers;
  const size_t size = packet.payload.size();
  const bool follows = headers.first ? !message_ : message_ && message_->verb == headers.verb;
  const bool fits = headers.last ? size <= channel_.mtu() : size == channel_.mtu();
  if (follows && !fits && channel_.qp.is_reliable()) [[unlikely]] {
    explain("peer-request", "QP {:#x} has a path MTU of {}, and its peer sends packets of {} bytes",
            channel_.qp.qp_num, channel_.mtu(), size);
  }
  if (!follows || !fits) return Verdict::invalid_request;

  Message message =
      message_.value_or(Message{headers.verb, 0, headers.key, headers.length, headers.address});
  if (const Verdict verdict = place(message, packet); verdict != Verdict::accepted) return verdict;
  if (headers.has_invalidate) {
    const Verdict verdict = channel_.qp.responder().invalidate(headers.immediate);
    if (verdict != Verdict::accepted) return verdict;
  }
  expected_ = expected_ + 1;
  if (!headers.last) {
    message_ = message;
    return Verdict::accepted;
  }
  message_.reset();
  ++message_count_;
  if (headers.verb == Verb::send || headers.has_immediate) {
    const core::QueuePair& qp = channel_.qp;
    channel_.qp.responder().deliver(
        {.opcode = headers.verb == Verb::send ? Opcode::send : Opcode::write,
         .path = host::Path::roce,
         .solicited = headers.solicited,
         .has_immediate = headers.has_immediate,
         .has_invalidate = headers.has_invalidate,
         .immediate = headers.immediate,
         .length = message.received,
         .source_qp = qp.attributes().dest_qp_num,
         .source_lid = qp.attributes().ah_attr.dlid,
         .service_level = qp.attributes().ah_attr.sl});
  }
  return Verdict::accepted;
}

Verdict Receiver::place(Message& message, const wire::Packet& packet) {
  core::Responder& responder = channel_.qp.responder();
  const auto size = static_cast<uint32_t>(packet.payload.size());
  if (size > core::limits::message_bytes - message.received) return Verdict::invalid_request;
  const uint32_t offset = std::exchange(message.received, message.received + size);
  if (message.verb == Verb::send) {
    const Verdict verdict = responder.claim_receive(message.received);
    return verdict == Verdict::accepted ? responder.place(offset, packet.payload) : verdict;
  }

  if (packet.headers.last ? message.received != message.length
                          : message.received >= message.length) {
    return Verdict::invalid_request;
  }
  channel_.qp.counters().count_served(host::Operation::write, packet.payload.size());
  return responder.take_write(message.key, message.address + offset, message.length - offset,
                              packet.headers.has_immediate, packet.payload);
}

Verdict Receiver::start_read(const wire::Headers& request) {
  if (request.length > core::limits::message_bytes) return Verdict::invalid_request;
  core::Reached source;
  const Verdict verdict = channel_.qp.responder().reach(Opcode::read, request.key, request.address,
                                                        request.length, source);
  if (verdict != Verdict::accepted) return verdict;
  answers_.push_back({request.psn, false, true, request.key, request.length, request.address});
  expected_ = expected_ + channel_.packets_for(request.length);
  ++message_count_;
  return verdict;
}

Verdict Receiver::execute_atomic(const wire::Headers& request) {
  const bool adds = request.verb == Verb::fetch_add;
  const Opcode opcode = adds ? Opcode::fetch_add : Opcode::compare_swap;
  core::Responder& responder = channel_.qp.responder();
  core::Reached word;
  Verdict verdict = responder.reach(opcode, request.key, request.address, sizeof(uint64_t), word);
  if (verdict != Verdict::accepted) return verdict;
  // Allocate first: it must not run and then be forgotten.
  if (atomics_.size() >= core::limits::reads_in_flight) atomics_.erase(atomics_.begin());
  ExecutedAtomic& done = atomics_.emplace_back();
  done.psn = request.psn;
  verdict = responder.atomic(word, opcode,
                             {adds ? request.swap_or_add : request.compare, request.swap_or_add},
                             done.original);
  if (verdict != Verdict::accepted) return verdict;
  expected_ = expected_ + 1;
  ++message_count_;
  answers_.push_back({.psn = request.psn, .is_atomic = true, .address_or_value = done.original});
  return verdict;
}

void Receiver::refuse(wire::Psn psn, Verdict verdict) {
  if (verdict == Verdict::no_receive) {
    last_ahead_ = psn;
    return acknowledge(psn, Aeth::Kind::rnr, channel_.qp.attributes().min_rnr_timer);
  }
  // The core has done this already for the faults that it found itself.
  channel_.qp.enter_error(IBV_EVENT_QP_REQ_ERR);
  // Earlier requests were accepted, and the NAK waits behind what they are still owed.
  has_refused_ = true;
  acknowledge(psn, Aeth::Kind::nak, static_cast<uint8_t>(nak_for(verdict)));
  answer();
}

void Receiver::acknowledge(wire::Psn psn, Aeth::Kind kind, uint8_t value) {
  acknowledgement_ = {psn, {kind, value, positive().message_count}};
}

void Receiver::answer() {
  send_data(packets_per_burst);
  if (owes_data() || !acknowledgement_) return;
  wire::Headers headers = channel_.headers(Verb::acknowledge, acknowledgement_->psn);
  headers.aeth = acknowledgement_->aeth;
  acknowledgement_.reset();
  channel_.sink.add(channel_.route, headers, 0);
}

bool Receiver::has_answered(wire::Psn psn) const {
  const int32_t age = expected_ - psn;
  return channel_.qp.is_reliable() && age >= 0 && age <= Channel::recent_packets;
}

void Receiver::send_data(uint32_t most_packets) {
  if (!channel_.qp.can_receive() && !has_refused_) answers_.clear();
  for (uint32_t count = 0; count < most_packets && owes_data(); ++count) {
    if (!send_next(answers_.front()) && owes_data()) answers_.erase(answers_.begin());
  }
}

// Says whether the answer has more to send.
bool Receiver::send_next(Answer& answer) {
  wire::Headers headers = channel_.headers(
      answer.is_atomic ? Verb::atomic_acknowledge : Verb::read_response, answer.psn);
  if (answer.is_atomic) {
    headers.aeth = positive();
    headers.original = answer.address_or_value;
    channel_.sink.add(channel_.route, headers, 0);
    return false;
  }
  // The region may have been deregistered since the last burst.
  const uint32_t size = std::min(answer.remaining, channel_.mtu());
  headers.first = std::exchange(answer.first, false);
  headers.last = size == answer.remaining;
  if (headers.first || headers.last) headers.aeth = positive();
  core::Responder& responder = channel_.qp.responder();
  core::Reached source;
  Verdict verdict =
      responder.reach(Opcode::read, answer.key, answer.address_or_value, size, source);
  if (verdict == Verdict::accepted) {
    verdict = responder.read(source, channel_.sink.add(channel_.route, headers, size));
    if (verdict != Verdict::accepted) channel_.sink.take_back();
  }
  if (verdict != Verdict::accepted) {
    const wire::Psn psn = answer.psn;
    answers_.clear();
    refuse(psn, verdict);
    return false;
  }
  channel_.qp.counters().count_served(host::Operation::read, size);
  answer.psn = answer.psn + 1;
  answer.address_or_value += size;
  answer.remaining -= size;
  return !headers.last;
}

}  // namespace farwire::roce
