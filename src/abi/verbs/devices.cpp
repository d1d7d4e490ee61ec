// The verbs about the device, its contexts and its port.

#include <endian.h>

#include <cstring>

#include "abi/boundary.hpp"
#include "abi/engine_calls.hpp"
#include "abi/verbs/handles.hpp"
#include "core/device/attributes.hpp"
#include "runtime/process.hpp"

using namespace farwire;       // NOLINT(google-build-using-namespace)
using namespace farwire::abi;  // NOLINT(google-build-using-namespace)
using core::Context;

namespace {

// Fills a structure that may be older and shorter than ours, or newer and longer.
template <class T>
void copy_out(void* to, size_t size, const T& value) {
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
  return zero_or_errno(run("ibv_query_port", [&] {
    return core::port_attributes(object(context)->device(), port).map([&](const auto& found) {
      copy_out(attributes, size, found);
    });
  }));
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* attributes, size_t size) {
  return zero_or_errno(run("ibv_query_device_ex", [&] {
    copy_out(attributes, size, core::extended_device_attributes(object(context)->device()));
    return Result<>();
  }));
}

// The older calls give zeroes for an empty entry.
Result<ibv_gid_entry> gid_or_zero(ibv_context* context, uint32_t port, uint32_t index) {
  auto entry = core::gid_entry(object(context)->device(), port, index);
  return !entry && entry.error().code == ENODATA ? ibv_gid_entry{} : entry;
}

Result<> check_gid_query(uint32_t flags, size_t entry_size) {
  if (flags != 0 || entry_size < sizeof(ibv_gid_entry)) return fail(EINVAL, "bad flags or size");
  return {};
}

}  // namespace

void farwire::abi::fill_tables(verbs_context& context) {
  fill_data_path(context.context);
  fill_memory_calls(context);
  fill_domain_calls(context);
  fill_extended_calls(context);
  context.context.ops._compat_query_device = farwire_ibv_query_device;
  context.context.ops._compat_query_port = farwire_ibv_query_port;
  context.query_port = query_port;
  context.query_device_ex = query_device_ex;
  trace_tables(context);
}

ibv_device** farwire_ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  return pointer_or_null(run("ibv_get_device_list", [&] {
    return process::list_devices().map([&](const std::vector<ibv_device*>& handles) {
      auto** list = new ibv_device*[handles.size() + 1]();
      std::ranges::copy(handles, list);
      if (count != nullptr) *count = static_cast<int>(handles.size());
      return list;
    });
  }));
}

void farwire_ibv_free_device_list(ibv_device** list) { delete[] list; }

__be64 farwire_ibv_get_device_guid(ibv_device* device) {
  return htobe64(run("ibv_get_device_guid", [&] { return process::guid_of(device); }).value_or(0));
}

// A list from before a fork serves the child too.
ibv_context* farwire_ibv_open_device(ibv_device* device) {
  return pointer_or_null(run("ibv_open_device", [&]() -> Result<ibv_context*> {
    return process::open_context(device, fill_tables).map([](Context* opened) {
      return &opened->context;
    });
  }));
}

int farwire_ibv_close_device(ibv_context* context) {
  return zero_or_minus_one(
      run_destroy("ibv_close_device", object(context), process::close_context));
}

int farwire_ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  *attributes = core::device_attributes(object(context)->device());
  return 0;
}

int farwire_ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int farwire_ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return zero_or_minus_one(run("ibv_query_gid", [&] {
    return gid_or_zero(context, port, index).map([&](const auto& entry) { *gid = entry.gid; });
  }));
}

// In sysfs's terms: 0 for InfiniBand and RoCE v1, 1 for RoCE v2.
int farwire_ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
  return zero_or_minus_one(run("ibv_query_gid_type", [&] {
    return gid_or_zero(context, port, index).map([&](const auto& entry) {
      *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
    });
  }));
}

// NOLINTBEGIN(bugprone-reserved-identifier)
int farwire__ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                              ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  return zero_or_errno(run("ibv_query_gid_ex", [&] {
    return check_gid_query(flags, entry_size)
        .and_then([&] { return core::gid_entry(object(context)->device(), port, index); })
        .map([&](const auto& found) { copy_out(entry, entry_size, found); });
  }));
}

ssize_t farwire__ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                                     uint32_t flags, size_t entry_size) {
  const core::Device& device = object(context)->device();
  size_t count = 0;
  const int error = zero_or_errno(run("ibv_query_gid_table", [&]() -> Result<> {
    if (auto valid = check_gid_query(flags, entry_size); !valid) return valid;
    for (uint32_t index = 0; index < host::PortIdentity::gid_table_length; ++index) {
      const auto entry = core::gid_entry(device, core::limits::port, index);
      if (!entry) continue;
      if (count == room) return fail(EINVAL, "the table has more than {} entries", room);
      copy_out(reinterpret_cast<std::byte*>(entries) + count++ * entry_size, entry_size, *entry);
    }
    return {};
  }));
  return error != 0 ? -error : static_cast<ssize_t>(count);
}
// NOLINTEND(bugprone-reserved-identifier)

int farwire_ibv_query_pkey(ibv_context* /*context*/, uint8_t port, int index, __be16* key) {
  return zero_or_minus_one(run("ibv_query_pkey", [&] {
    return core::partition_key(port, index).map([&](uint16_t found) { *key = htobe16(found); });
  }));
}

int farwire_ibv_get_pkey_index(ibv_context* /*context*/, uint8_t port, __be16 key) {
  return zero_or_minus_one(run("ibv_get_pkey_index", [&] {
    return core::partition_key(port, 0).and_then([&](uint16_t only) -> Result<> {
      if (only != be16toh(key)) return fail(ENOENT, "the only P_Key is {:#x}", only);
      return {};
    });
  }));
}

int farwire_ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return zero_or_minus_one(run_cancellable("ibv_get_async_event", [&] {
    return with(object(context), [&](Context& opened) {
      return opened.events().take().map([&](const ibv_async_event& taken) { *event = taken; });
    });
  }));
}

void farwire_ibv_ack_async_event(ibv_async_event* event) {
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR: return object(event->element.cq)->async_debt().acknowledge(1);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return object(event->element.srq)->async_debt().acknowledge(1);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return object(event->element.qp)->async_debt().acknowledge(1);
    default: return;
  }
}
