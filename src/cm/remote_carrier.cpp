#include "cm/remote_carrier.hpp"

#include "wire/fields.hpp"

namespace farwire::cm {

void RemoteCarrier::send(const wire::CmMessage& message) {
  const auto* reject = std::get_if<wire::Reject>(&message.body);
  // Linux finds the connection that has timed out by the sender's GUID.
  if (reject != nullptr && reject->reason == wire::RejectReason::timeout) {
    return send_rejection(message, 64, guid_);
  }
  port_.send(peer_, message.emit());
}

void RemoteCarrier::reject_mtu(const wire::CmMessage& request, ibv_mtu largest) {
  const wire::Reject reject{wire::Subject::request, wire::RejectReason::invalid_path_mtu};
  send_rejection({request.transaction, {}, request.from, reject}, 4, largest);
}

// With additional reject information: InfiniBand Architecture Specification, volume 1, 12.6.7.
void RemoteCarrier::send_rejection(const wire::CmMessage& message, unsigned information_bits,
                                   uint64_t information) {
  constexpr size_t mad_header_size = 24;
  auto mad = message.emit();
  const wire::FieldWriter field{std::span(mad).subspan(mad_header_size)};
  field(wire::At{9, 7}, (information_bits + 7) / 8);
  field(wire::At{12, information_bits}, information);
  port_.send(peer_, mad);
}

}  // namespace farwire::cm
