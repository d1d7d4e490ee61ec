#include "transport/roce/datagrams.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "wire/fields.hpp"

namespace farwire::roce {
namespace {

using wire::At;
using HeaderBytes = std::array<std::byte, sizeof(ibv_grh)>;

constexpr size_t udp_header_size = 8;
constexpr size_t ipv4_header_size = 20;

// A GRH has the layout of an IPv6 header.
HeaderBytes ipv6_header(const Received& received, bool is_ethernet) {
  constexpr uint8_t next_header_is_bth = 0x1b;
  HeaderBytes bytes{};
  const wire::FieldWriter field(bytes);
  field(At{0, 4}, 6);
  field(At{0, 8, 4}, received.route.traffic_class);
  field(At{4, 16}, received.size + (is_ethernet ? udp_header_size : 0));
  field(At{6, 8}, is_ethernet ? uint8_t{IPPROTO_UDP} : next_header_is_bth);
  field(At{7, 8}, received.route.hop_limit);
  field(8, received.route.source.bytes);
  field(24, received.route.destination.bytes);
  return bytes;
}

// It fills the last 20 of the 40 bytes: annex A17.4.5.2 of the specification.
HeaderBytes ipv4_header(const Received& received) {
  HeaderBytes bytes{};
  const auto header = std::span(bytes).last<ipv4_header_size>();
  const wire::FieldWriter field(header);
  field(At{0, 8}, 0x45);
  field(At{1, 8}, received.route.traffic_class);
  field(At{2, 16}, ipv4_header_size + udp_header_size + received.size);
  field(At{4, 16}, received.identification);
  field(At{6, 1, 1}, true);  // Don't fragment.
  field(At{8, 8}, received.route.hop_limit);
  field(At{9, 8}, IPPROTO_UDP);
  std::memcpy(&header[12], &received.route.source.bytes[12], 4);
  std::memcpy(&header[16], &received.route.destination.bytes[12], 4);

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

// Linux sends IPv4 multicast from any interface, but IPv6 only by a route, which loopback lacks.
Result<> check_group_route(const host::IpAddress& group, unsigned interface_index) {
  if (group.is_ipv4()) return {};
  auto hop = host::route_to(group, std::nullopt, interface_index);
  return hop ? Result<>() : pass_on(hop);
}

// Programs choose a source GID without regard to the group's family, so only its interface counts.
Result<Route> route_to_group(const host::PortIdentity& port, const core::Destination& group) {
  const host::PortIdentity::Gid& chosen = port.gids[group.source_gid_index];
  const auto fits = [&](const host::PortIdentity::Gid& gid) {
    return !gid.is_empty() && gid.interface_index == chosen.interface_index &&
           gid.ip.is_ipv4() == group.gid.is_ipv4();
  };
  const auto first = std::ranges::find_if(port.gids, fits);
  if (first == port.gids.end()) {
    return fail(EADDRNOTAVAIL, "{} has no address of the family of the group {}",
                chosen.interface_name, group.gid.text());
  }
  return Route{fits(chosen) ? chosen.ip : first->ip, group.gid, chosen.interface_index,
               group.traffic_class, std::max<uint8_t>(group.hop_limit, 1)};
}

bool add_datagram(PacketSink& sink, const Route& route, core::QueuePair& qp,
                  const core::SendRequest& request, wire::Psn psn) {
  const wire::Headers headers{.service = wire::Service::ud,
                              .verb = wire::Verb::send,
                              .has_immediate = request.has_immediate,
                              .solicited = request.solicited,
                              .destination_qp = request.datagram.qp_number,
                              .psn = psn,
                              .queue_key = request.datagram.queue_key,
                              .source_qp = qp.qp_num,
                              .immediate = request.has_immediate ? request.immediate : 0};
  if (qp.sends().buffers_of(request).gather(0, sink.add(route, headers, request.length)))
    return true;
  sink.take_back();
  return false;
}

void deliver_datagram(core::QueuePair& qp, const Received& received) {
  const auto identity = qp.device().port().identity();
  const host::PortIdentity& port = *identity;
  const wire::Headers& headers = received.packet.headers;
  const bool shows_ipv4 = port.is_ethernet && received.route.source.is_ipv4();
  const auto route = std::bit_cast<ibv_grh>(shows_ipv4 ? ipv4_header(received)
                                                       : ipv6_header(received, port.is_ethernet));
  // On Ethernet, adapters report the kind of header in place of the SL, and UCX relies on it.
  constexpr uint8_t over_ipv6 = 1;
  constexpr uint8_t over_ipv4 = 2;
  const uint8_t kind = shows_ipv4 ? over_ipv4 : over_ipv6;
  qp.responder().receive_datagram({.opcode = core::Opcode::send,
                                   .path = host::Path::roce,
                                   .solicited = headers.solicited,
                                   .has_immediate = headers.has_immediate,
                                   .immediate = headers.immediate,
                                   .source_qp = headers.source_qp,
                                   .source_lid = port.lid_of(received.route.source),
                                   .service_level = port.is_ethernet ? kind : uint8_t{0}},
                                  headers.queue_key, &route, received.packet.payload);
}

}  // namespace farwire::roce
