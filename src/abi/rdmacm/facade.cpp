// The calls of librdmacm that lead to the engine, and those that need none.

#include <netinet/in.h>

#include <array>

#include "abi/engine_calls.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

#define FARWIRE_CALL FARWIRE_FORWARD
#include "abi/rdmacm/calls.inc"

// The port is at the same place in both families.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

const char* rdma_event_str(rdma_cm_event_type event) {
  static constexpr std::array names{
      "RDMA_CM_EVENT_ADDR_RESOLVED",   "RDMA_CM_EVENT_ADDR_ERROR",
      "RDMA_CM_EVENT_ROUTE_RESOLVED",  "RDMA_CM_EVENT_ROUTE_ERROR",
      "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",   "RDMA_CM_EVENT_UNREACHABLE",
      "RDMA_CM_EVENT_REJECTED",        "RDMA_CM_EVENT_ESTABLISHED",
      "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN",  "RDMA_CM_EVENT_MULTICAST_ERROR",
      "RDMA_CM_EVENT_ADDR_CHANGE",     "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  return static_cast<size_t>(event) < names.size() ? names[event] : "UNKNOWN EVENT";
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
