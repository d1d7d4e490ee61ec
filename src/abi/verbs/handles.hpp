#pragma once

#include <infiniband/verbs.h>

#include <functional>

#include "core/device/address_handle.hpp"
#include "core/mr/memory_region.hpp"
#include "core/mr/memory_window.hpp"
#include "core/qp/queue_pair.hpp"

namespace farwire::abi {

// The object behind each handle. Null stays null.
inline core::Context* object(ibv_context* handle) {
  return handle != nullptr ? &core::Context::from(handle) : nullptr;
}
inline auto* object(ibv_pd* handle) { return static_cast<core::ProtectionDomain*>(handle); }
inline auto* object(ibv_td* handle) { return static_cast<core::ThreadDomain*>(handle); }
inline auto* object(ibv_mr* handle) { return static_cast<core::MemoryRegion*>(handle); }
inline auto* object(ibv_mw* handle) { return static_cast<core::MemoryWindow*>(handle); }
inline auto* object(ibv_comp_channel* handle) {
  return static_cast<core::CompletionChannel*>(handle);
}
inline auto* object(ibv_cq* handle) { return static_cast<core::CompletionQueue*>(handle); }
inline auto* object(ibv_srq* handle) { return static_cast<core::SharedReceiveQueue*>(handle); }
inline auto* object(ibv_qp* handle) { return static_cast<core::QueuePair*>(handle); }
inline auto* object(ibv_ah* handle) { return static_cast<core::AddressHandle*>(handle); }

// Fills the tables that the inline calls of verbs.h go through. A null slot means unsupported.
void fill_tables(verbs_context& context);
void fill_memory_calls(verbs_context& context);
void fill_domain_calls(verbs_context& context);
void fill_extended_calls(verbs_context& context);
void fill_data_path(ibv_context& context);
// Last, and only under --trace does it change them.
void trace_tables(verbs_context& context);

// Makes a QP with `create`, whose PD is null if none was given, and adds what else is asked for.
using CreateQp = std::function<Result<core::QueuePair*>(ibv_pd*, ibv_qp_init_attr&)>;
Result<core::QueuePair*> create_extended_qp(const core::Device& device,
                                            ibv_qp_init_attr_ex& initial, const CreateQp& create);

}  // namespace farwire::abi
