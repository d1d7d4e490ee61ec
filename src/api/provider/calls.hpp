#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <optional>
#include <string>
#include <string_view>

namespace farwire::detail {

// The data path is not here: verbs.h reaches it through each object's own table.
#define FARWIRE_API_CALLS(X)   \
  X(ibv_ack_cq_events)         \
  X(ibv_alloc_pd)              \
  X(ibv_create_comp_channel)   \
  X(ibv_create_cq)             \
  X(ibv_dealloc_pd)            \
  X(ibv_dereg_mr)              \
  X(ibv_destroy_comp_channel)  \
  X(ibv_destroy_cq)            \
  X(ibv_get_cq_event)          \
  X(ibv_query_device)          \
  X(ibv_reg_mr_iova2)          \
  X(rdma_accept)               \
  X(rdma_ack_cm_event)         \
  X(rdma_bind_addr)            \
  X(rdma_connect)              \
  X(rdma_create_event_channel) \
  X(rdma_create_id)            \
  X(rdma_create_qp)            \
  X(rdma_destroy_id)           \
  X(rdma_destroy_qp)           \
  X(rdma_disconnect)           \
  X(rdma_free_devices)         \
  X(rdma_get_cm_event)         \
  X(rdma_get_devices)          \
  X(rdma_listen)               \
  X(rdma_reject)               \
  X(rdma_resolve_addr)         \
  X(rdma_resolve_route)        \
  X(rdma_set_option)

// One implementation of verbs and rdma_cm. It is loaded at run time, so a program needs neither.
struct Calls {
#define FARWIRE_MEMBER(name) decltype(&::name) name;
  FARWIRE_API_CALLS(FARWIRE_MEMBER)
#undef FARWIRE_MEMBER
  const char* (*last_cause)() = nullptr;  // Only the engine has it.

  // Both are for the call that has just failed with that errno.
  std::string cause(int code) const;
  [[noreturn, gnu::cold]] void fail(std::string_view action) const;
};

Calls load_engine();
// Empty if the machine has no RDMA device or no libraries, or if the launcher hides them.
std::optional<Calls> load_system_libraries();

}  // namespace farwire::detail
