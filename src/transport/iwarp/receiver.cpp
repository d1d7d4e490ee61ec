#include "transport/iwarp/receiver.hpp"

namespace farwire::iwarp {
namespace {

using core::Opcode;
using core::Verdict;
using wire::DdpHeader;
using wire::Fault;
using wire::Rdmap;
using Outcome = Receiver::Outcome;
using Kind = Outcome::Kind;

Outcome refused(Fault fault) { return {Kind::refused, fault}; }
Outcome outcome_of(std::optional<Fault> fault) { return fault ? refused(*fault) : Outcome{}; }

Outcome outcome_of_receive(Verdict verdict) {
  switch (verdict) {
    case Verdict::accepted: return {};
    case Verdict::no_receive: return {Kind::no_receive};
    case Verdict::invalid_request: return {Kind::failed_receive, Fault::too_long};
    default: return {Kind::failed_receive, Fault::local_catastrophe};
  }
}

// For the messages that have one size, and one segment.
template <class Body, class Take>
Outcome with_body(const DdpHeader& header, std::span<const std::byte> payload, Take take) {
  if (payload.size() > Body::size) return refused(Fault::too_long);
  if (payload.size() < Body::size || !header.last) return refused(Fault::stream_catastrophe);
  return take(Body::parse(payload.first<Body::size>()));
}

struct Immediate {
  static constexpr size_t size = wire::immediate_size;
  static uint32_t parse(std::span<const std::byte, size> body) {
    return load<uint32_t>(body.data());
  }
};

// RFC 7306 masks its operands, which the core's two atomics can do in a loop.
Verdict execute(core::Responder& responder, const wire::AtomicRequest& request, core::Reached word,
                uint64_t& found) {
  Verdict verdict = responder.atomic(word, Opcode::fetch_add, {}, found);
  while (verdict == Verdict::accepted) {
    const uint64_t expected = found;
    verdict = responder.atomic(word, Opcode::compare_swap, {expected, request.applied_to(expected)},
                               found);
    if (found == expected) break;
  }
  return verdict;
}

}  // namespace

Outcome Receiver::on_segment(std::span<const std::byte> segment) {
  const auto header = DdpHeader::parse(segment);
  if (!header) return refused(Fault::stream_catastrophe);
  if (header->ddp_version != DdpHeader::version) {
    return refused(header->tagged ? Fault::tagged_version : Fault::untagged_version);
  }
  if (header->rdmap_version != DdpHeader::version) return refused(Fault::rdmap_version);
  qp_.responder().admit();
  sender_.release();
  const auto payload = segment.subspan(header->size());
  const Outcome outcome =
      header->tagged ? on_tagged(*header, payload) : on_untagged(*header, payload);
  awaited_ready_.reset();
  return outcome;
}

Outcome Receiver::on_tagged(const DdpHeader& header, std::span<const std::byte> payload) {
  if (header.opcode == Rdmap::write) return on_write(header, payload);
  if (header.opcode != Rdmap::read_response) return refused(Fault::unexpected_opcode);
  return outcome_of(sender_.on_read_response(header, payload));
}

Outcome Receiver::on_untagged(const DdpHeader& header, std::span<const std::byte> payload) {
  const auto queue = wire::queue_of(header.opcode);
  if (!queue) return refused(Fault::unexpected_opcode);
  if (header.queue != *queue) return refused(Fault::invalid_queue);
  if (header.opcode == Rdmap::terminate) return {Kind::terminated};
  // TCP keeps the order, so only the next message and its next bytes can be right.
  uint32_t& ended = sequences_[static_cast<size_t>(*queue)];
  if (header.sequence != ended + 1) return refused(Fault::invalid_sequence);
  const bool continues = *queue == wire::DdpQueue::send && send_in_progress_;
  if (header.offset != (continues ? received_ : 0)) return refused(Fault::invalid_offset);
  if (continues && header.opcode != send_in_progress_) return refused(Fault::unexpected_opcode);

  const Outcome outcome = on_message(header, payload);
  if (outcome.kind == Kind::no_receive) return outcome;
  if (header.last) ++ended;
  last_write_ = 0;
  return outcome;
}

Outcome Receiver::on_message(const DdpHeader& header, std::span<const std::byte> payload) {
  switch (header.opcode) {
    case Rdmap::immediate:
    case Rdmap::immediate_solicited:
      return with_body<Immediate>(header, payload, [&](uint32_t immediate) {
        return on_immediate(header.opcode == Rdmap::immediate_solicited, immediate);
      });
    case Rdmap::read_request:
      return with_body<wire::ReadRequest>(
          header, payload, [&](const auto& request) { return on_read(header, request); });
    case Rdmap::atomic_request:
      return with_body<wire::AtomicRequest>(
          header, payload, [&](const auto& request) { return on_atomic(request); });
    case Rdmap::atomic_response:
      return with_body<wire::AtomicResponse>(header, payload, [&](const auto& response) {
        return outcome_of(sender_.on_atomic_response(response));
      });
    default: return on_send(header, payload);
  }
}

// A Write does not announce its length, so each segment is checked by itself.
Outcome Receiver::on_write(const DdpHeader& header, std::span<const std::byte> payload) {
  if (payload.empty() && is_ready_message(Rdmap::write)) return {};
  core::Responder& responder = qp_.responder();
  core::Reached target;
  Verdict verdict =
      responder.reach(Opcode::write, header.stag, header.offset, payload.size(), target);
  if (verdict == Verdict::accepted) verdict = responder.write(target, payload);
  if (verdict != Verdict::accepted) {
    return refuse_access(verdict, Opcode::write, header.stag, header.offset, payload.size());
  }
  qp_.counters().count_served(host::Operation::write, payload.size());
  written_ += static_cast<uint32_t>(payload.size());
  if (!header.last) return {};
  last_write_ = std::exchange(written_, 0);
  return {Kind::written};
}

Outcome Receiver::on_send(const DdpHeader& header, std::span<const std::byte> payload) {
  if (payload.empty() && header.last && is_ready_message(header.opcode)) return {};
  const uint64_t end = uint64_t{received_} + payload.size();
  if (end > core::limits::message_bytes) return refused(Fault::too_long);
  core::Responder& responder = qp_.responder();
  Verdict verdict = responder.claim_receive(end);
  if (verdict == Verdict::accepted) verdict = responder.place(received_, payload);
  if (verdict != Verdict::accepted) return outcome_of_receive(verdict);
  received_ = static_cast<uint32_t>(end);
  send_in_progress_ = header.opcode;
  if (!header.last) return {};

  const bool invalidates =
      header.opcode == Rdmap::send_invalidate || header.opcode == Rdmap::send_solicited_invalidate;
  if (invalidates && responder.invalidate(header.stag) != Verdict::accepted) {
    return {Kind::failed_receive, Fault::cannot_invalidate};
  }
  send_in_progress_.reset();
  responder.deliver({.opcode = Opcode::send,
                     .path = host::Path::iwarp,
                     .solicited = header.opcode >= Rdmap::send_solicited,
                     .has_invalidate = invalidates,
                     .immediate = invalidates ? header.stag : 0,
                     .length = std::exchange(received_, 0)});
  return {};
}

Outcome Receiver::on_immediate(bool solicited, uint32_t immediate) {
  const Verdict verdict = qp_.responder().claim_receive(0);
  if (verdict != Verdict::accepted) return outcome_of_receive(verdict);
  qp_.responder().deliver({.opcode = Opcode::write,
                           .path = host::Path::iwarp,
                           .solicited = solicited,
                           .has_immediate = true,
                           .immediate = immediate,
                           .length = last_write_});
  return {};
}

Outcome Receiver::on_read(const DdpHeader& header, const wire::ReadRequest& request) {
  if (request.length > core::limits::message_bytes) return refused(Fault::stream_catastrophe);
  if (request.length != 0 || !is_ready_message(Rdmap::read_request)) {
    core::Reached source;
    const Verdict verdict = qp_.responder().reach(Opcode::read, request.source_stag,
                                                  request.source_offset, request.length, source);
    if (verdict != Verdict::accepted) {
      return refuse_access(verdict, Opcode::read, request.source_stag, request.source_offset,
                           request.length);
    }
  }
  return sender_.owe({.sequence = header.sequence, .read = request}) ? Outcome{Kind::asked}
                                                                     : refused(Fault::no_buffer);
}

Outcome Receiver::on_atomic(const wire::AtomicRequest& request) {
  using Operation = wire::AtomicRequest::Operation;
  if (request.operation != Operation::fetch_add && request.operation != Operation::compare_swap) {
    return refused(Fault::unexpected_opcode);
  }
  constexpr size_t size = sizeof(uint64_t);
  core::Responder& responder = qp_.responder();
  core::Reached word;
  uint64_t original = 0;
  Verdict verdict = responder.reach(Opcode::fetch_add, request.stag, request.offset, size, word);
  if (verdict == Verdict::accepted) verdict = execute(responder, request, word, original);
  if (verdict != Verdict::accepted) {
    return refuse_access(verdict, Opcode::fetch_add, request.stag, request.offset, size);
  }
  const Sender::Answer answer{.is_atomic = true, .atomic = {request.id, original}};
  return sender_.owe(answer) ? Outcome{Kind::asked} : refused(Fault::no_buffer);
}

// DDP checks the keys of Writes, and RDMAP all rights and the other keys.
Outcome Receiver::refuse_access(Verdict verdict, Opcode opcode, uint32_t key, uint64_t iova,
                                uint64_t length) const {
  const core::Right right = core::remote_right(opcode);
  if (verdict != Verdict::access_error) {
    return refused(core::grants(qp_.remote_rules().access, right) ? Fault::stream_catastrophe
                                                                  : Fault::unexpected_opcode);
  }
  const auto by_layer = [&](Fault ddp, Fault rdmap) {
    return refused(opcode == Opcode::write ? ddp : rdmap);
  };
  switch (qp_.keys().why_not(key, qp_.domain(), qp_.serial(), iova, length, right)) {
    case core::KeyFault::domain: return by_layer(Fault::tagged_foreign_stag, Fault::foreign_stag);
    case core::KeyFault::wraps: return by_layer(Fault::tagged_offset_wraps, Fault::offset_wraps);
    case core::KeyFault::bounds: return by_layer(Fault::tagged_out_of_bounds, Fault::out_of_bounds);
    case core::KeyFault::rights: return refused(Fault::access_rights);
    default: return by_layer(Fault::tagged_invalid_stag, Fault::invalid_stag);
  }
}

}  // namespace farwire::iwarp
