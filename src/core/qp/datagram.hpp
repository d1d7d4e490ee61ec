#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "core/qp/connection.hpp"
#include "core/qp/work_request.hpp"

namespace farwire::core {

class Device;

// The connection of a UD QP, which picks a transport for each request.
std::unique_ptr<Connection> make_datagram_sender(QueuePair& qp);

// The header that the receiver of a globally routed datagram finds before the payload.
ibv_grh global_route_header(const Device& device, const SendRequest& request);

}  // namespace farwire::core
