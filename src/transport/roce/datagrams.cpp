#include "transport/roce/datagrams.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "core/qp/datagram_header.hpp"
#include "wire/fields.hpp"

namespace farwire::roce {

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
  const Route& way = received.route;
  const core::DatagramHeader seen =
      core::datagram_header({way.source, way.destination, way.traffic_class, way.hop_limit,
                             received.identification, received.size},
                            port.is_ethernet);
  qp.responder().receive_datagram({.opcode = core::Opcode::send,
                                   .path = host::Path::roce,
                                   .solicited = headers.solicited,
                                   .has_immediate = headers.has_immediate,
                                   .immediate = headers.immediate,
                                   .source_qp = headers.source_qp,
                                   .source_lid = port.lid_of(received.route.source),
                                   .service_level = seen.network_type},
                                  headers.queue_key, &seen.bytes, received.packet.payload);
}

}  // namespace farwire::roce
