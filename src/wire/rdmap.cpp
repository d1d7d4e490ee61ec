#include "wire/rdmap.hpp"

#include <fmt/format.h>

#include "wire/fields.hpp"

namespace farwire::wire {
namespace {

constexpr At tagged_flag{0, 1};

void header_fields(auto field, auto& header) {
  field(tagged_flag, header.tagged);
  field(At{0, 1, 1}, header.last);
  field(At{0, 2, 6}, header.ddp_version);
  field(At{1, 2}, header.rdmap_version);
  field(At{1, 4, 4}, header.opcode);
  field(At{2, 32}, header.stag);
  if (header.tagged) return field(At{6, 64}, header.offset);
  field(At{6, 32}, header.queue);
  field(At{10, 32}, header.sequence);
  field(At{14, 32}, header.offset);
}

void read_fields(auto field, auto& request) {
  field(At{0, 32}, request.sink_stag);
  field(At{4, 64}, request.sink_offset);
  field(At{12, 32}, request.length);
  field(At{16, 32}, request.source_stag);
  field(At{20, 64}, request.source_offset);
}

void atomic_fields(auto field, auto& request) {
  field(At{3, 4, 4}, request.operation);
  field(At{4, 32}, request.id);
  field(At{8, 32}, request.stag);
  field(At{12, 64}, request.offset);
  field(At{20, 64}, request.add_or_swap);
  field(At{28, 64}, request.add_or_swap_mask);
  field(At{36, 64}, request.compare);
  field(At{44, 64}, request.compare_mask);
}

void response_fields(auto field, auto& response) {
  field(At{0, 32}, response.id);
  field(At{4, 64}, response.original);
}

constexpr At fault_field{0, 16};
constexpr At has_length{2, 1, 0};
constexpr At has_header{2, 1, 1};
constexpr At has_read{2, 1, 2};
constexpr At culprit_length{4, 16};
constexpr size_t control_size = 4;
constexpr size_t culprit_offset = 6;

std::optional<Terminate::Culprit> culprit_in(std::span<const std::byte> segment, size_t length,
                                             bool may_have_read) {
  const auto header = DdpHeader::parse(segment);
  if (!header) return std::nullopt;
  Terminate::Culprit culprit{static_cast<uint16_t>(length), *header};
  const auto body = segment.subspan(header->size());
  if (may_have_read && !header->tagged && header->opcode == Rdmap::read_request &&
      body.size() >= ReadRequest::size) {
    culprit.read = ReadRequest::parse(body.first<ReadRequest::size>());
  }
  return culprit;
}

const char* words_for(Fault fault) {
  switch (fault) {
    case Fault::local_catastrophe: return "a local error";
    case Fault::invalid_stag:
    case Fault::tagged_invalid_stag: return "an rkey that is not valid";
    case Fault::out_of_bounds:
    case Fault::tagged_out_of_bounds: return "a range outside the region";
    case Fault::access_rights: return "an access that the region does not allow";
    case Fault::foreign_stag:
    case Fault::tagged_foreign_stag: return "an rkey of another PD or QP";
    case Fault::offset_wraps:
    case Fault::tagged_offset_wraps: return "a range that wraps around";
    case Fault::cannot_invalidate: return "an rkey that cannot be invalidated";
    case Fault::rdmap_version: return "an unknown RDMAP version";
    case Fault::unexpected_opcode: return "an operation that is unknown, unasked or not allowed";
    case Fault::stream_catastrophe: return "a malformed or misaligned request";
    case Fault::tagged_version:
    case Fault::untagged_version: return "an unknown DDP version";
    case Fault::invalid_queue: return "a wrong queue number";
    case Fault::no_buffer: return "a message with no receive posted, or too many Reads";
    case Fault::invalid_sequence: return "a wrong message sequence number";
    case Fault::invalid_offset: return "a wrong message offset";
    case Fault::too_long: return "a message longer than its receive";
    case Fault::crc: return "a bad CRC";
    case Fault::insufficient_ird: return "more Reads in flight than can be served";
    case Fault::no_ready_message: return "no common ready-to-receive message";
  }
  return "an error";
}

}  // namespace

std::optional<DdpQueue> queue_of(Rdmap opcode) {
  switch (opcode) {
    case Rdmap::send:
    case Rdmap::send_invalidate:
    case Rdmap::send_solicited:
    case Rdmap::send_solicited_invalidate:
    case Rdmap::immediate:
    case Rdmap::immediate_solicited: return DdpQueue::send;
    case Rdmap::read_request:
    case Rdmap::atomic_request: return DdpQueue::request;
    case Rdmap::terminate: return DdpQueue::terminate;
    case Rdmap::atomic_response: return DdpQueue::atomic_response;
    default: return std::nullopt;
  }
}

std::optional<DdpHeader> DdpHeader::parse(std::span<const std::byte> segment) {
  if (segment.empty()) return std::nullopt;
  DdpHeader header{};
  FieldReader{segment}(tagged_flag, header.tagged);
  if (segment.size() < header.size()) return std::nullopt;
  header_fields(FieldReader(segment), header);
  return header;
}

void DdpHeader::emit(std::span<std::byte> out) const { header_fields(FieldWriter(out), *this); }

ReadRequest ReadRequest::parse(std::span<const std::byte, size> body) {
  ReadRequest request{};
  read_fields(FieldReader(body), request);
  return request;
}

void ReadRequest::emit(std::span<std::byte> out) const { read_fields(FieldWriter(out), *this); }

uint64_t AtomicRequest::applied_to(uint64_t original) const {
  const uint64_t mask = add_or_swap_mask;
  if (operation == Operation::fetch_add) {
    // Add without the top bit of each field, so that no carry leaves it, and then put those in.
    return ((original & ~mask) + (add_or_swap & ~mask)) ^ ((original ^ add_or_swap) & mask);
  }
  const bool matches = ((original ^ compare) & compare_mask) == 0;
  return matches ? (original & ~mask) | (add_or_swap & mask) : original;
}

AtomicRequest AtomicRequest::parse(std::span<const std::byte, size> body) {
  AtomicRequest request{};
  atomic_fields(FieldReader(body), request);
  return request;
}

void AtomicRequest::emit(std::span<std::byte> out) const { atomic_fields(FieldWriter(out), *this); }

AtomicResponse AtomicResponse::parse(std::span<const std::byte, size> body) {
  AtomicResponse response{};
  response_fields(FieldReader(body), response);
  return response;
}

void AtomicResponse::emit(std::span<std::byte> out) const {
  response_fields(FieldWriter(out), *this);
}

FaultKind kind_of(Fault fault) {
  switch (static_cast<unsigned>(fault) >> 8) {
    case 0x01:
    case 0x11: return fault == Fault::tagged_version ? FaultKind::request : FaultKind::access;
    case 0x02:
    case 0x12: return FaultKind::request;
    default: return FaultKind::other;
  }
}

std::string describe(Fault fault) {
  const auto bits = static_cast<unsigned>(fault);
  return fmt::format("{} (layer {}, type {}, code {})", words_for(fault), bits >> 12,
                     bits >> 8 & 0xf, bits & 0xff);
}

Terminate Terminate::about(Fault fault, std::span<const std::byte> segment) {
  // Only RDMAP's own faults quote its header.
  const bool is_rdmap = static_cast<unsigned>(fault) >> 12 == 0;
  return {fault, culprit_in(segment, segment.size(), is_rdmap)};
}

size_t Terminate::size() const {
  if (!culprit) return control_size;
  return culprit_offset + culprit->header.size() + (culprit->read ? ReadRequest::size : 0);
}

std::optional<Terminate> Terminate::parse(std::span<const std::byte> body) {
  if (body.size() < control_size) return std::nullopt;
  const FieldReader field(body);
  Terminate terminate{};
  bool quotes_header = false;
  bool quotes_read = false;
  field(fault_field, terminate.fault);
  field(has_header, quotes_header);
  field(has_read, quotes_read);
  if (quotes_header && body.size() > culprit_offset) {
    size_t length = 0;
    field(culprit_length, length);
    terminate.culprit = culprit_in(body.subspan(culprit_offset), length, quotes_read);
  }
  return terminate;
}

void Terminate::emit(std::span<std::byte> out) const {
  const FieldWriter field(out);
  field(fault_field, fault);
  if (!culprit) return;
  field(has_length, true);
  field(has_header, true);
  field(has_read, culprit->read.has_value());
  field(culprit_length, culprit->length);
  culprit->header.emit(out.subspan(culprit_offset));
  if (culprit->read) culprit->read->emit(out.subspan(culprit_offset + culprit->header.size()));
}

}  // namespace farwire::wire
