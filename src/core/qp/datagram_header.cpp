#include "core/qp/datagram_header.hpp"

#include <netinet/in.h>

#include <bit>
#include <cstring>

#include "wire/fields.hpp"

namespace farwire::core {
namespace {

using wire::At;
using HeaderBytes = std::array<std::byte, sizeof(ibv_grh)>;

constexpr size_t udp_header_size = 8;
constexpr size_t ipv4_header_size = 20;

// A GRH has the layout of an IPv6 header.
HeaderBytes ipv6_header(const Delivery& received, bool is_ethernet) {
  constexpr uint8_t next_header_is_bth = 0x1b;
  HeaderBytes bytes{};
  const wire::FieldWriter field(bytes);
  field(At{0, 4}, 6);
  field(At{0, 8, 4}, received.traffic_class);
  field(At{4, 16}, received.size + (is_ethernet ? udp_header_size : 0));
  field(At{6, 8}, is_ethernet ? uint8_t{IPPROTO_UDP} : next_header_is_bth);
  field(At{7, 8}, received.hop_limit);
  field(8, received.source.bytes);
  field(24, received.destination.bytes);
  return bytes;
}

// It fills the last 20 of the 40 bytes: annex A17.4.5.2 of the specification.
HeaderBytes ipv4_header(const Delivery& received) {
  HeaderBytes bytes{};
  const auto header = std::span(bytes).last<ipv4_header_size>();
  const wire::FieldWriter field(header);
  field(At{0, 8}, 0x45);
  field(At{1, 8}, received.traffic_class);
  field(At{2, 16}, ipv4_header_size + udp_header_size + received.size);
  field(At{4, 16}, received.identification);
  field(At{6, 1, 1}, true);  // Don't fragment.
  field(At{8, 8}, received.hop_limit);
  field(At{9, 8}, IPPROTO_UDP);
  std::memcpy(&header[12], &received.source.bytes[12], 4);
  std::memcpy(&header[16], &received.destination.bytes[12], 4);

  // Programs tell the two forms apart by this checksum.
  uint32_t sum = 0;
  for (size_t at = 0; at < header.size(); at += 2) {
    sum += static_cast<uint32_t>(header[at]) << 8 | static_cast<uint32_t>(header[at + 1]);
  }
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  field(At{10, 16}, ~sum);
  return bytes;
}

}  // namespace

DatagramHeader datagram_header(const Delivery& delivery, bool is_ethernet) {
  constexpr uint8_t over_ipv6 = 1;
  constexpr uint8_t over_ipv4 = 2;
  if (is_ethernet && delivery.source.is_ipv4() && delivery.destination.is_ipv4()) {
    return {std::bit_cast<ibv_grh>(ipv4_header(delivery)), over_ipv4};
  }
  return {std::bit_cast<ibv_grh>(ipv6_header(delivery, is_ethernet)),
          is_ethernet ? over_ipv6 : uint8_t{0}};
}

}  // namespace farwire::core
