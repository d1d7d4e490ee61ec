#include "transport/iwarp/sender.hpp"

namespace farwire::iwarp {
namespace {

using core::Opcode;
using core::SendRequest;
using wire::DdpHeader;
using wire::Fault;
using wire::Rdmap;

// Responses come in order and go to the request's own segments, so one name serves for every sink.
// It also stands in the ready-to-receive message, since some adapters refuse 0 there.
constexpr uint32_t nominal_stag = 1;

Rdmap opcode_of_send(const SendRequest& request) {
  if (request.has_invalidate) {
    return request.solicited ? Rdmap::send_solicited_invalidate : Rdmap::send_invalidate;
  }
  return request.solicited ? Rdmap::send_solicited : Rdmap::send;
}

}  // namespace

Sender::Sender(core::QueuePair& qp, const Agreement& agreement)
    : qp_(qp),
      sends_(qp.sends()),
      ready_to_send_(agreement.is_initiator ? agreement.ready : std::nullopt),
      is_held_(!agreement.is_initiator),
      peer_depth_(agreement.peer.inbound),
      sent_(sends_.head()),
      next_(sent_) {}

DdpHeader Sender::next_message(Rdmap opcode) {
  const wire::DdpQueue queue = *wire::queue_of(opcode);
  return {.opcode = opcode,
          .last = true,
          .queue = queue,
          .sequence = ++sequences_[static_cast<size_t>(queue)]};
}

void Sender::fill(Outbox& outbox) {
  if (ready_to_send_) [[unlikely]] {
    frame_ready_message(outbox);
  }
  if (wants_nudge_ && !is_in_request_ && !is_in_answer_ && outbox.has_room()) [[unlikely]] {
    wants_nudge_ = false;
    outbox.begin({Rdmap::write, true, true, nominal_stag}, 0);
    outbox.end();
  }
  while (!is_held_ && qp_.can_receive() && outbox.has_room()) {
    const bool has_answer = !is_in_request_ && !answers_.empty();
    if (!is_in_answer_ && (!has_answer || answered_last_) && may_frame_request()) {
      frame_request(outbox);
      continue;
    }
    if (!has_answer) return;
    frame_answer(outbox);
  }
}

void Sender::fill_answers(Outbox& outbox) {
  while (!is_in_request_ && !answers_.empty() && outbox.has_room()) frame_answer(outbox);
}

// RFC 6581, 9.2.
void Sender::frame_ready_message(Outbox& outbox) {
  const Rdmap opcode = *std::exchange(ready_to_send_, std::nullopt);
  if (opcode == Rdmap::read_request) {
    awaits_ready_response_ = true;
    ++fetches_;
    return outbox.add(next_message(opcode),
                      wire::ReadRequest{.sink_stag = nominal_stag, .source_stag = nominal_stag});
  }
  outbox.begin(
      opcode == Rdmap::write ? DdpHeader{opcode, true, true, nominal_stag} : next_message(opcode),
      0);
  outbox.end();
}

// Requests

bool Sender::may_frame_request() {
  if (next_ == sends_.tail() || failure()) return false;
  if (has_lost_buffer_) {
    sends_.fail_in_turn(next_, IBV_WC_LOC_PROT_ERR);
    return false;
  }
  if (is_in_request_) return true;
  const SendRequest& request = sends_.at(next_);
  if (const auto status = qp_.sends().check(request); status != IBV_WC_SUCCESS) {
    sends_.fail_in_turn(next_, status);
    return false;
  }
  if (fetches_ == 0) return true;
  const uint32_t most = std::min(qp_.attributes().max_rd_atomic, peer_depth_);
  return !request.fenced && (!core::fetches(request.opcode) || fetches_ < most);
}

void Sender::frame_request(Outbox& outbox) {
  SendRequest& request = sends_.at(next_);
  request.path = host::Path::iwarp;
  request.ticket.awaits_answer = core::fetches(request.opcode);
  if (request.ticket.awaits_answer) {
    frame_fetch(outbox, request);
  } else if (!frame_data(outbox, request)) {
    return;
  } else if (request.has_immediate) {
    frame_immediate(outbox, request);
  }
  ++next_;
  offset_ = 0;
  is_in_request_ = false;
  answered_last_ = false;
}

// One segment. Says whether it was the last.
bool Sender::frame_data(Outbox& outbox, SendRequest& request) {
  if (!std::exchange(is_in_request_, true) && request.opcode == Opcode::send) {
    request.ticket.first = next_message(Rdmap::send).sequence;
  }
  DdpHeader header{.opcode = Rdmap::write,
                   .tagged = true,
                   .stag = request.remote.key,
                   .offset = request.remote.address + offset_};
  if (request.opcode == Opcode::send) {
    header = {.opcode = opcode_of_send(request),
              .stag = request.has_invalidate ? request.immediate : 0,
              .offset = offset_,
              .queue = wire::DdpQueue::send,
              .sequence = request.ticket.first};
  }
  const auto size = static_cast<uint32_t>(
      std::min<size_t>(request.length - offset_, outbox.longest_payload(header)));
  header.last = offset_ + size == request.length;

  outbox.begin(header, size);
  if (!qp_.sends().buffers_of(request).gather(offset_, outbox.copy(size))) [[unlikely]] {
    outbox.abandon();
    has_lost_buffer_ = true;
    return false;
  }
  outbox.end();
  offset_ += size;
  return header.last;
}

// RFC 7306, 6: it is a message of its own, after the Write.
void Sender::frame_immediate(Outbox& outbox, const SendRequest& request) {
  outbox.begin(next_message(request.solicited ? Rdmap::immediate_solicited : Rdmap::immediate),
               wire::immediate_size);
  store(outbox.copy(wire::immediate_size).data(), std::array<uint32_t, 2>{request.immediate, 0});
  outbox.end();
}

void Sender::frame_fetch(Outbox& outbox, SendRequest& request) {
  const bool is_read = request.opcode == Opcode::read;
  const DdpHeader header = next_message(is_read ? Rdmap::read_request : Rdmap::atomic_request);
  const SendRequest::Remote& remote = request.remote;
  request.ticket.first = header.sequence;
  ++fetches_;
  if (is_read) {
    return outbox.add(
        header, wire::ReadRequest{nominal_stag, 0, request.length, remote.key, remote.address});
  }
  using Operation = wire::AtomicRequest::Operation;
  wire::AtomicRequest atomic{.operation = Operation::fetch_add,
                             .id = header.sequence,
                             .stag = remote.key,
                             .offset = remote.address,
                             .add_or_swap = remote.operands.compare_or_add,
                             .compare_mask = UINT64_MAX};
  if (request.opcode == Opcode::compare_swap) {
    atomic.operation = Operation::compare_swap;
    atomic.add_or_swap = remote.operands.swap;
    atomic.add_or_swap_mask = UINT64_MAX;
    atomic.compare = remote.operands.compare_or_add;
  }
  outbox.add(header, atomic);
}

void Sender::retire() {
  while (qp_.can_receive() && sends_.head() != sent_ && !sends_.front().ticket.awaits_answer) {
    qp_.sends().complete();
  }
}

bool Sender::is_of_oldest(const DdpHeader& header) const {
  if (!qp_.can_receive() || (sends_.head() == next_ && !is_in_request_)) return false;
  const SendRequest& request = sends_.front();
  if (request.opcode == Opcode::write) {
    return header.tagged && header.opcode == Rdmap::write && header.stag == request.remote.key &&
           header.offset - request.remote.address <= request.length;
  }
  const auto queue =
      request.opcode == Opcode::send ? wire::DdpQueue::send : wire::DdpQueue::request;
  return !header.tagged && header.queue == queue && header.sequence == request.ticket.first;
}

// Responses

// A response shows that TCP has had the request, and all before it.
SendRequest* Sender::oldest_fetch() {
  if (fetches_ == 0 || awaits_ready_response_) return nullptr;
  while (!sends_.front().ticket.awaits_answer) {
    if (sent_ == sends_.head()) ++sent_;
    qp_.sends().complete();
  }
  if (sent_ == sends_.head()) ++sent_;
  return &sends_.front();
}

void Sender::finish_fetch(SendRequest& request) {
  request.ticket.awaits_answer = false;
  fetched_ = 0;
  --fetches_;
  retire();
}

std::optional<Fault> Sender::on_read_response(const DdpHeader& header,
                                              std::span<const std::byte> payload) {
  if (awaits_ready_response_ && payload.empty() && header.last) {
    awaits_ready_response_ = false;
    --fetches_;
    return std::nullopt;
  }
  SendRequest* request = oldest_fetch();
  if (request == nullptr || request->opcode != Opcode::read) return Fault::unexpected_opcode;
  const uint32_t rest = request->length - fetched_;
  // RFC 5041, 5.2: with no payload, the STag and the offset mean nothing.
  if (!payload.empty() && header.stag != nominal_stag) return Fault::tagged_invalid_stag;
  if ((!payload.empty() && header.offset != fetched_) || payload.size() > rest ||
      (header.last && payload.size() != rest)) {
    return Fault::tagged_out_of_bounds;
  }
  if (!qp_.sends().buffers_of(*request).scatter(fetched_, payload)) {
    sends_.set_failure(IBV_WC_LOC_PROT_ERR);
    return std::nullopt;
  }
  fetched_ += static_cast<uint32_t>(payload.size());
  if (header.last) finish_fetch(*request);
  return std::nullopt;
}

std::optional<Fault> Sender::on_atomic_response(const wire::AtomicResponse& response) {
  SendRequest* request = oldest_fetch();
  if (request == nullptr || !core::is_atomic(request->opcode) ||
      response.id != request->ticket.first) {
    return Fault::unexpected_opcode;
  }
  if (qp_.sends().buffers_of(*request).scatter(0,
                                               std::as_bytes(std::span(&response.original, 1)))) {
    finish_fetch(*request);
  } else {
    sends_.set_failure(IBV_WC_LOC_PROT_ERR);
  }
  return std::nullopt;
}

// Answers

bool Sender::owe(const Answer& answer) {
  if (answers_.size() >= core::limits::reads_in_flight) return false;
  answers_.push_back(answer);
  return true;
}

void Sender::frame_answer(Outbox& outbox) {
  Answer& answer = answers_.front();
  answered_last_ = true;
  if (answer.is_atomic) {
    outbox.add(next_message(Rdmap::atomic_response), answer.atomic);
    answers_.erase(answers_.begin());
    return;
  }
  wire::ReadRequest& rest = answer.read;
  DdpHeader header{Rdmap::read_response, true, false, rest.sink_stag, rest.sink_offset};
  const auto size =
      static_cast<uint32_t>(std::min<size_t>(rest.length, outbox.longest_payload(header)));
  header.last = size == rest.length;

  qp_.counters().count_served(host::Operation::read, size);
  // The region may have been deregistered since the request came.
  outbox.begin(header, size);
  core::Responder& responder = qp_.responder();
  core::Reached source;
  if (size != 0 && (responder.reach(Opcode::read, rest.source_stag, rest.source_offset, size,
                                    source) != core::Verdict::accepted ||
                    responder.read(source, outbox.copy(size)) != core::Verdict::accepted)) {
    outbox.abandon();
    const DdpHeader request{.opcode = Rdmap::read_request,
                            .last = true,
                            .queue = wire::DdpQueue::request,
                            .sequence = answer.sequence};
    // RFC 5040, 4.8: the quoted request may be brought up to date.
    lost_source_ = {Fault::invalid_stag,
                    {{DdpHeader::untagged_size + wire::ReadRequest::size, request, rest}}};
    return answers_.clear();
  }
  outbox.end();

  rest.sink_offset += size;
  rest.source_offset += size;
  rest.length -= size;
  is_in_answer_ = !header.last;
  if (header.last) answers_.erase(answers_.begin());
}

}  // namespace farwire::iwarp
