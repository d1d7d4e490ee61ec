#include "inspect/shared_memory_capture.hpp"

#include <algorithm>

#include "core/qp/qp_state.hpp"
#include "memory/region_access.hpp"
#include "wire/pcap.hpp"

namespace farwire::inspect {
namespace {

using wire::Verb;

uint16_t slot_number_of(uint32_t qp_number) {
  return static_cast<uint16_t>(host::slot_of(qp_number));
}

wire::Service service_of(const core::QueuePair& qp) {
  if (qp.qp_type == IBV_QPT_UD) return wire::Service::ud;
  return qp.is_reliable() ? wire::Service::rc : wire::Service::uc;
}

wire::Headers headers_for(const core::QueuePair& qp, const core::SendRequest& request) {
  constexpr std::array verbs{Verb::send, Verb::write, Verb::read, Verb::compare_swap,
                             Verb::fetch_add};
  wire::Headers headers{.service = service_of(qp),
                        .verb = verbs[static_cast<size_t>(request.opcode)],
                        .has_immediate = request.has_immediate,
                        .has_invalidate = request.has_invalidate,
                        .solicited = request.solicited,
                        .wants_ack = qp.is_reliable(),
                        .destination_qp = qp.attributes().dest_qp_num,
                        .length = request.length,
                        .immediate = request.immediate};
  if (qp.qp_type == IBV_QPT_UD) {
    headers.destination_qp = request.datagram.qp_number;
    headers.queue_key = request.datagram.queue_key;
    headers.source_qp = qp.qp_num;
  } else if (request.opcode != core::Opcode::send) {
    headers.address = request.remote.address;
    headers.key = request.remote.key;
  }
  if (core::is_atomic(request.opcode)) {
    const auto [compare_or_add, swap] = request.remote.operands;
    const bool adds = request.opcode == core::Opcode::fetch_add;
    headers.swap_or_add = adds ? compare_or_add : swap;
    headers.compare = adds ? 0 : compare_or_add;
  }
  return headers;
}

// Empty if the peer has given no answer.
std::optional<wire::Aeth> answer_for(ibv_wc_status status, uint32_t messages) {
  using Kind = wire::Aeth::Kind;
  const auto nak = [&](wire::NakCode code) {
    return wire::Aeth{Kind::nak, static_cast<uint8_t>(code), messages};
  };
  switch (status) {
    case IBV_WC_SUCCESS: return wire::Aeth{Kind::ack, wire::Aeth::no_credit_count, messages};
    case IBV_WC_RNR_RETRY_EXC_ERR: return wire::Aeth{Kind::rnr, 0, messages};
    case IBV_WC_REM_INV_REQ_ERR: return nak(wire::NakCode::invalid_request);
    case IBV_WC_REM_ACCESS_ERR: return nak(wire::NakCode::remote_access);
    case IBV_WC_REM_OP_ERR: return nak(wire::NakCode::remote_operation);
    default: return std::nullopt;
  }
}

}  // namespace

bool SharedMemoryCapture::has_shared_memory() const {
  const Settings& settings = device_.settings();
  return file_ && (settings.has_shared_memory() || settings.has_local_packets());
}

void SharedMemoryCapture::on_created(const core::QueuePair& qp) {
  file_.mark(CaptureFile::Sender::slot, slot_number_of(qp.qp_num));
}

SharedMemoryCapture::Sequence& SharedMemoryCapture::sequence_of(const core::QueuePair& qp) {
  const Sequence first{wire::Psn(qp.attributes().sq_psn), wire::Psn(qp.attributes().rq_psn)};
  return sequences_.try_emplace(qp.qp_num, first).first->second;
}

wire::Psn SharedMemoryCapture::record_message(const core::QueuePair& qp, uint32_t from_qp,
                                              wire::Headers headers, uint32_t length,
                                              const Gather& gather) {
  constexpr uint16_t first_source_port = 0xc000;
  const uint32_t mtu =
      qp.qp_type == IBV_QPT_UD ? UINT32_MAX : core::bytes_of(qp.attributes().path_mtu);
  const host::IpAddress here = device_.port().identity()->address.ip;
  const wire::Envelope envelope{here.bytes, here.bytes,
                                static_cast<uint16_t>(first_source_port | from_qp),
                                standard_udp_port};
  const wire::Headers whole = headers;
  uint32_t offset = 0;
  do {
    const uint32_t size = std::min(length - offset, mtu);
    headers.first = offset == 0;
    headers.last = offset + size == length;
    headers.has_immediate = whole.has_immediate && headers.last;
    headers.has_invalidate = whole.has_invalidate && headers.last;
    headers.solicited = whole.solicited && headers.last;
    headers.wants_ack = whole.wants_ack && headers.last;
    std::vector<std::byte> packet(headers.size() + (size + 3) / 4 * 4 + wire::Packet::icrc_size);
    headers.emit(packet, size);
    if (size != 0) gather(offset, std::span(packet).subspan(headers.size(), size));
    wire::seal(envelope, 0, packet);
    file_.append(wire::pcap_udp_record(wall_nanoseconds(), envelope, 0, packet));
    headers.psn = headers.psn + 1;
    offset += size;
  } while (offset != length && file_);
  return headers.psn;
}

void SharedMemoryCapture::on_send_retired(const core::QueuePair& qp,
                                          const core::SendRequest& request, ibv_wc_status status) {
  const bool is_datagram = qp.qp_type == IBV_QPT_UD;
  const core::Destination& to = is_datagram ? request.datagram.destination : qp.destination();
  const bool has_left = answer_for(status, 0) || status == IBV_WC_RETRY_EXC_ERR;
  if (!has_shared_memory() || !to.local || !has_left || request.forced_status != 0) return;
  const core::Buffers buffers = qp.sends().posted_buffers_of(request);
  const bool is_mapped = buffers.have_their_pages();
  const Gather gather = [&](uint32_t offset, std::span<std::byte> into) {
    if (is_mapped) buffers.gather(offset, into);
  };
  Sequence& sequence = sequence_of(qp);
  wire::Headers headers = headers_for(qp, request);
  headers.psn = sequence.sent;
  const bool fetches = core::fetches(request.opcode);
  sequence.sent = record_message(qp, qp.qp_num, headers, fetches ? 0 : request.length, gather);

  const auto answer = answer_for(status, sequence.messages += status == IBV_WC_SUCCESS ? 1 : 0);
  if (!qp.is_reliable() || !answer) return;
  wire::Headers response{.service = wire::Service::rc,
                         .verb = Verb::acknowledge,
                         .destination_qp = qp.qp_num,
                         .psn = status == IBV_WC_SUCCESS ? sequence.sent.previous() : headers.psn,
                         .aeth = *answer};
  const bool has_data = fetches && status == IBV_WC_SUCCESS;
  if (has_data && core::is_atomic(request.opcode)) {
    response.verb = Verb::atomic_acknowledge;
    gather(0, std::as_writable_bytes(std::span(&response.original, 1)));
  } else if (has_data) {
    response.verb = Verb::read_response;
  }
  const uint32_t length = response.verb == Verb::read_response ? request.length : 0;
  sequence.sent = record_message(qp, headers.destination_qp, response, length, gather);
}

// Of a peer outside the capture, only the Sends can be seen.
void SharedMemoryCapture::on_received(const core::QueuePair& qp, const ibv_wc& completion,
                                      const Pending& receive) {
  if (!has_shared_memory() || completion.opcode != IBV_WC_RECV ||
      completion.slid != device_.port().lid() ||
      file_.is_marked(CaptureFile::Sender::slot, slot_number_of(completion.src_qp))) {
    return;
  }
  if (!receive.has_its_pages()) return;
  const uint32_t skipped = qp.qp_type == IBV_QPT_UD ? sizeof(ibv_grh) : 0;
  const Gather gather = [&](uint32_t offset, std::span<std::byte> into) {
    size_t skip = skipped + offset;
    for (const auto& [range, region] : receive.pieces) {
      const size_t passed = std::min(skip, range.size());
      const size_t size = std::min(range.size() - passed, into.size());
      memory::copy_from_region(*region, into.data(), as_pointer(range.begin + passed), size);
      skip -= passed;
      into = into.subspan(size);
    }
  };
  Sequence& sequence = sequence_of(qp);
  const wire::Headers headers{.service = service_of(qp),
                              .verb = Verb::send,
                              .has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0,
                              .has_invalidate = (completion.wc_flags & IBV_WC_WITH_INV) != 0,
                              .destination_qp = qp.qp_num,
                              .psn = sequence.received,
                              .queue_key = qp.attributes().qkey,
                              .source_qp = completion.src_qp,
                              .immediate = completion.imm_data};
  sequence.received =
      record_message(qp, completion.src_qp, headers, completion.byte_len - skipped, gather);
}

}  // namespace farwire::inspect
