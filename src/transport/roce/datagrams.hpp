#pragma once

#include "core/qp/queue_pair.hpp"
#include "transport/roce/udp/udp_port.hpp"

// UD over RoCEv2. Calls come with the worker's lock and the QP's lock held.
namespace farwire::roce {

Result<> check_group_route(const host::IpAddress& group, unsigned interface_index);
Result<Route> route_to_group(const host::PortIdentity& port, const core::Destination& group);
// False if the request's buffers are no longer valid.
bool add_datagram(PacketSink& sink, const Route& route, core::QueuePair& qp,
                  const core::SendRequest& request, wire::Psn psn);
void deliver_datagram(core::QueuePair& qp, const Received& received);

}  // namespace farwire::roce
