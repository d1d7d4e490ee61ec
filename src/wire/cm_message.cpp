#include "wire/cm_message.hpp"

#include <algorithm>

#include "wire/fields.hpp"

namespace farwire::wire {
namespace {

constexpr size_t mad_header_size = 24;
// Base version 1, class 7 (CM), class version 2, method 3 (Send).
constexpr uint32_t cm_send = 0x01'07'02'03;
constexpr uint16_t first_attribute = 0x10;

// Offsets are from the end of the MAD header.
void fields(const auto& field, ConnectRequest& body) {
  field(At{8, 64}, body.service_id);
  field(At{16, 64}, body.guid);
  field(At{32, 24}, body.qp_number);
  field(At{35, 8}, body.responder_resources);
  field(At{39, 8}, body.initiator_depth);
  field(At{43, 5}, body.remote_response_timeout);
  field(At{43, 2, 5}, body.service_type);
  field(At{43, 1, 7}, body.flow_control);
  field(At{44, 24}, body.first_psn);
  field(At{47, 5}, body.local_response_timeout);
  field(At{47, 3, 5}, body.retry_count);
  field(At{48, 16}, body.partition_key);
  field(At{50, 4}, body.path_mtu);
  field(At{50, 3, 5}, body.rnr_retry_count);
  field(At{51, 4}, body.max_cm_retries);
  field(At{51, 1, 4}, body.has_srq);
  field(At{52, 16}, body.local_lid);
  field(At{54, 16}, body.remote_lid);
  field(56, body.local_gid);
  field(72, body.remote_gid);
  field(At{88, 20}, body.flow_label);
  field(At{92, 8}, body.traffic_class);
  field(At{93, 8}, body.hop_limit);
  field(At{95, 5}, body.ack_timeout);
  field(140, body.private_data);
}

void fields(const auto& field, Receipt& body) {
  field(At{8, 2}, body.subject);
  field(At{9, 5}, body.service_timeout);
}

void fields(const auto& field, Reject& body) {
  field(At{8, 2}, body.subject);
  field(At{9, 7}, body.information_size);
  field(At{10, 16}, body.reason);
  field(At{12, 64}, body.information);
  field(84, body.private_data);
}

void fields(const auto& field, ConnectReply& body) {
  field(At{12, 24}, body.qp_number);
  field(At{20, 24}, body.first_psn);
  field(At{24, 8}, body.responder_resources);
  field(At{25, 8}, body.initiator_depth);
  field(At{26, 5}, body.ack_delay);
  field(At{26, 1, 7}, body.flow_control);
  field(At{27, 3}, body.rnr_retry_count);
  field(At{27, 1, 3}, body.has_srq);
  field(At{28, 64}, body.guid);
  field(36, body.private_data);
}

void fields(const auto& /*field*/, ReadyToUse& /*body*/) {}
void fields(const auto& field, DisconnectRequest& body) { field(At{8, 24}, body.remote_qp_number); }
void fields(const auto& /*field*/, DisconnectReply& /*body*/) {}

void fields(const auto& field, ServiceRequest& body) {
  field(At{4, 16}, body.partition_key);
  field(At{8, 64}, body.service_id);
  field(16, body.private_data);
}

void fields(const auto& field, ServiceReply& body) {
  field(At{4, 8}, body.status);
  field(At{8, 24}, body.qp_number);
  field(At{12, 64}, body.service_id);
  field(At{20, 32}, body.queue_key);
  field(96, body.private_data);
}

void fields(const auto& field, CmMessage& message) {
  const bool is_request = std::holds_alternative<ConnectRequest>(message.body) ||
                          std::holds_alternative<ServiceRequest>(message.body);
  if (std::holds_alternative<ServiceReply>(message.body)) {
    field(At{0, 32}, message.to);
  } else {
    field(At{0, 32}, message.from);
    if (!is_request) field(At{4, 32}, message.to);
  }
  std::visit([&](auto& body) { fields(field, body); }, message.body);
}

template <size_t... Index>
void choose_body(CmMessage::Body& body, size_t index, std::index_sequence<Index...> /*all*/) {
  ((index == Index ? (void)body.emplace<Index>() : (void)0), ...);
}

constexpr size_t ipv4_offset = 12;

}  // namespace

std::optional<CmMessage> CmMessage::parse(std::span<const std::byte> mad) {
  if (mad.size() != size) return std::nullopt;
  CmMessage message{};
  uint32_t kind = 0;
  uint16_t attribute = 0;
  const FieldReader header(mad);
  header(At{0, 32}, kind);
  header(At{8, 64}, message.transaction);
  header(At{16, 16}, attribute);
  const size_t index = size_t{attribute} - first_attribute;
  if (kind != cm_send || index >= std::variant_size_v<Body>) return std::nullopt;
  choose_body(message.body, index, std::make_index_sequence<std::variant_size_v<Body>>());
  fields(FieldReader(mad.subspan(mad_header_size)), message);
  return message;
}

std::array<std::byte, CmMessage::size> CmMessage::emit() const {
  std::array<std::byte, size> mad{};
  const FieldWriter header(mad);
  header(At{0, 32}, cm_send);
  header(At{8, 64}, transaction);
  header(At{16, 16}, first_attribute + body.index());
  CmMessage copy = *this;
  fields(FieldWriter(std::span(mad).subspan(mad_header_size)), copy);
  return mad;
}

std::optional<IpHeader> IpHeader::parse(std::span<const std::byte, size> bytes) {
  IpHeader header{};
  uint8_t major_version = 0;
  uint8_t ip_version = 0;
  const FieldReader field(bytes);
  field(At{0, 4}, major_version);
  field(At{1, 4}, ip_version);
  field(At{2, 16}, header.source_port);
  field(4, header.source);
  field(20, header.destination);
  if (major_version != 0 || (ip_version != 4 && ip_version != 6)) return std::nullopt;
  header.is_ipv4 = ip_version == 4;
  if (header.is_ipv4) {
    for (Gid* address : {&header.source, &header.destination}) {
      std::fill_n(address->begin(), ipv4_offset, 0);
      (*address)[ipv4_offset - 2] = (*address)[ipv4_offset - 1] = 0xff;
    }
  }
  return header;
}

void IpHeader::emit(std::span<std::byte, size> bytes) const {
  const auto on_wire = [&](Gid address) {
    if (is_ipv4) std::fill_n(address.begin(), ipv4_offset, 0);
    return address;
  };
  std::fill(bytes.begin(), bytes.end(), std::byte{});
  const FieldWriter field(bytes);
  field(At{1, 4}, is_ipv4 ? 4 : 6);
  field(At{2, 16}, source_port);
  field(4, on_wire(source));
  field(20, on_wire(destination));
}

}  // namespace farwire::wire
