#include "wire/pcap.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "util/bytes.hpp"
#include "wire/fields.hpp"

namespace farwire::wire {
namespace {

constexpr uint8_t pcap_hop_limit = 64;

void emit_ipv4(std::span<std::byte> out, const Envelope& envelope, uint8_t protocol,
               uint16_t identification) {
  const FieldWriter field(out);
  field(At{0, 8}, 0x45);
  field(At{2, 16}, out.size());
  field(At{4, 16}, identification);
  field(At{6, 16}, 0x4000);  // Don't fragment.
  field(At{8, 8}, pcap_hop_limit);
  field(At{9, 8}, protocol);
  std::ranges::copy(std::as_bytes(std::span(envelope.source).last<4>()), &out[12]);
  std::ranges::copy(std::as_bytes(std::span(envelope.destination).last<4>()), &out[16]);
  uint32_t sum = 0;
  for (size_t offset = 0; offset < 20; offset += 2) sum += load<uint16_t>(&out[offset]);
  store(&out[10], static_cast<uint16_t>(0xffff - sum % 0xffff));
}

void emit_ipv6(std::span<std::byte> out, const Envelope& envelope, uint8_t protocol) {
  const FieldWriter field(out);
  field(At{0, 4}, 6);
  field(At{4, 16}, out.size() - 40);
  field(At{6, 8}, protocol);
  field(At{7, 8}, pcap_hop_limit);
  store(&out[8], envelope.source);
  store(&out[24], envelope.destination);
}

// `emit` writes the rest of the transport's header, after the ports.
template <class Emit>
std::vector<std::byte> pcap_record(uint64_t nanoseconds, const Envelope& envelope, uint8_t protocol,
                                   uint16_t identification, std::span<const std::byte> payload,
                                   Emit emit) {
  const bool is_ipv4 = envelope.is_ipv4();
  const size_t ip_size = is_ipv4 ? 20 : 40;
  const auto size =
      static_cast<uint32_t>(ip_size + (protocol == IPPROTO_UDP ? 8 : 20) + payload.size());
  constexpr uint64_t second = 1'000'000'000;
  const std::array header{static_cast<uint32_t>(nanoseconds / second),
                          static_cast<uint32_t>(nanoseconds % second), size, size};
  std::vector<std::byte> record(sizeof header + size);
  store(record.data(), header);
  const auto packet = std::span(record).subspan(sizeof header);
  is_ipv4 ? emit_ipv4(packet, envelope, protocol, identification)
          : emit_ipv6(packet, envelope, protocol);
  const FieldWriter field(packet.subspan(ip_size));
  field(At{0, 16}, envelope.source_port);
  field(At{2, 16}, envelope.destination_port);
  emit(field);
  std::ranges::copy(payload, packet.last(payload.size()).begin());
  return record;
}

}  // namespace

std::vector<std::byte> pcap_udp_record(uint64_t nanoseconds, const Envelope& envelope,
                                       uint16_t identification,
                                       std::span<const std::byte> payload) {
  return pcap_record(nanoseconds, envelope, IPPROTO_UDP, identification, payload,
                     [&](const FieldWriter& field) {
                       field(At{4, 16}, 8 + payload.size());
                     });
}

std::vector<std::byte> pcap_tcp_record(uint64_t nanoseconds, const Envelope& envelope,
                                       uint32_t sequence, uint32_t acknowledged,
                                       std::span<const std::byte> payload) {
  return pcap_record(nanoseconds, envelope, IPPROTO_TCP, 0, payload, [&](const FieldWriter& field) {
    field(At{4, 32}, sequence);
    field(At{8, 32}, acknowledged);
    field(At{12, 16}, 0x5018);  // Five words of header, with ACK and PSH.
    field(At{14, 16}, 0xffff);
  });
}

}  // namespace farwire::wire
