// The engine's side of librdmacm.

#include "abi/boundary.hpp"
#include "abi/engine_calls.hpp"
#include "abi/verbs/handles.hpp"
#include "cm/id/address_info.hpp"
#include "cm/id/endpoint.hpp"
#include "cm/id/queues.hpp"
#include "runtime/process.hpp"

using namespace farwire;       // NOLINT(google-build-using-namespace)
using namespace farwire::abi;  // NOLINT(google-build-using-namespace)
using cm::Channel;
using cm::Identifier;

namespace {

Identifier* cm_object(rdma_cm_id* id) { return static_cast<Identifier*>(id); }
Channel* cm_object(rdma_event_channel* channel) { return static_cast<Channel*>(channel); }

Result<cm::Manager*> manager() { return process::connection_manager(fill_tables); }

// A channel that may be absent, but not a parent's.
Result<> check_channel(rdma_event_channel* channel) {
  if (channel != nullptr && cm_object(channel)->device().is_inherited()) return inherited_failure();
  return {};
}

template <class Body>
int call_on(const char* call, rdma_cm_id* id, Body body) {
  return zero_or_minus_one(run_on(call, cm_object(id), body));
}

// On a synchronous id, also waits for the event if `body` says that one will come.
template <class Body>
int call_and_complete(const char* call, rdma_cm_id* id, Body body) {
  // Another thread may take the event of an asynchronous id and destroy it before we return.
  bool waits = id != nullptr && cm_object(id)->is_synchronous();
  const int result = call_on(call, id, [&](Identifier& identifier) {
    return body(identifier).map([&](auto... event_follows) {
      waits = (waits && ... && event_follows);
    });
  });
  if (result != 0 || !waits) return result;
  return zero_or_minus_one(run_cancellable(call, [&] { return cm_object(id)->complete(); }));
}

std::span<const std::byte> bytes(const void* data, size_t size) {
  return {static_cast<const std::byte*>(data), data != nullptr ? size : 0};
}

}  // namespace

ibv_context** farwire_rdma_get_devices(int* count) {
  if (count != nullptr) *count = 0;
  return pointer_or_null(run("rdma_get_devices", [&] {
    return manager().map([&](cm::Manager* found) {
      const auto& devices = found->devices();
      auto** list = new ibv_context*[devices.size() + 1]();
      std::ranges::transform(devices, list, [](const auto& one) { return &one.context.context; });
      if (count != nullptr) *count = static_cast<int>(devices.size());
      return list;
    });
  }));
}

void farwire_rdma_free_devices(ibv_context** list) { delete[] list; }

rdma_event_channel* farwire_rdma_create_event_channel() {
  return pointer_or_null(run("rdma_create_event_channel", [] {
    return manager()
        .and_then([](cm::Manager* found) { return Channel::create(found->first_device()); })
        .map([](const std::shared_ptr<Channel>& channel) {
          channel->keep();
          return channel.get();
        });
  }));
}

void farwire_rdma_destroy_event_channel(rdma_event_channel* channel) {
  (void)run_destroy("rdma_destroy_event_channel", cm_object(channel),
                    [](Channel& victim) { victim.let_go(); });
}

int farwire_rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return zero_or_minus_one(run_cancellable("rdma_get_cm_event", [&] {
    return with(cm_object(channel), [&](Channel& events) -> Result<> {
      if (event == nullptr) return fail(EINVAL, "there is nowhere to put the event");
      return events.take().map([&](cm::Event* taken) { *event = taken; });
    });
  }));
}

int farwire_rdma_ack_cm_event(rdma_cm_event* event) {
  return zero_or_minus_one(run("rdma_ack_cm_event", [&]() -> Result<> {
    if (event == nullptr) return fail(EINVAL, "the event is null");
    cm::Event::acknowledge(event);
    return {};
  }));
}

int farwire_rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* user_context,
                           rdma_port_space space) {
  return zero_or_minus_one(run("rdma_create_id", [&] {
    return check_channel(channel)
        .and_then(manager)
        .and_then([&](cm::Manager* found) {
          return Identifier::create(*found, cm_object(channel), user_context, space, IBV_QPT_RC);
        })
        .map([&](Identifier* created) { *id = created; });
  }));
}

int farwire_rdma_destroy_id(rdma_cm_id* id) {
  return zero_or_minus_one(
      run_destroy("rdma_destroy_id", cm_object(id), [](Identifier& victim) { victim.destroy(); }));
}

int farwire_rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return call_on("rdma_migrate_id", id, [&](Identifier& identifier) {
    return check_channel(channel).and_then([&] { return identifier.migrate(cm_object(channel)); });
  });
}

int farwire_rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t size) {
  return call_on("rdma_set_option", id, [&](Identifier& identifier) {
    return identifier.set_option(level, name, bytes(value, size));
  });
}

int farwire_rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return call_on("rdma_bind_addr", id,
                 [&](Identifier& identifier) { return identifier.bind(address); });
}

// Both kinds of resolution finish at once, so their time limits never apply.
int farwire_rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination,
                              int /*timeout_ms*/) {
  return call_and_complete("rdma_resolve_addr", id, [&](Identifier& identifier) {
    return identifier.resolve_address(source, destination);
  });
}

int farwire_rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  return call_and_complete("rdma_resolve_route", id,
                           [](Identifier& identifier) { return identifier.resolve_route(); });
}

int farwire_rdma_listen(rdma_cm_id* id, int backlog) {
  return call_on("rdma_listen", id,
                 [&](Identifier& identifier) { return identifier.listen(backlog); });
}

int farwire_rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  return call_and_complete("rdma_connect", id,
                           [&](Identifier& identifier) { return identifier.connect(parameters); });
}

int farwire_rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  return call_and_complete("rdma_accept", id, [&](Identifier& identifier) {
    return identifier.connection().accept(parameters);
  });
}

int farwire_rdma_reject(rdma_cm_id* id, const void* data, uint8_t size) {
  return call_on("rdma_reject", id, [&](Identifier& identifier) {
    return identifier.connection().reject(bytes(data, size));
  });
}

int farwire_rdma_establish(rdma_cm_id* id) {
  return call_on("rdma_establish", id,
                 [](Identifier& identifier) { return identifier.connection().establish(); });
}

int farwire_rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return call_on("rdma_notify", id,
                 [&](Identifier& identifier) { return identifier.connection().notify(event); });
}

int farwire_rdma_disconnect(rdma_cm_id* id) {
  return call_and_complete("rdma_disconnect", id, [](Identifier& identifier) {
    return identifier.connection().disconnect();
  });
}

int farwire_rdma_join_multicast(rdma_cm_id* id, sockaddr* group, void* user_context) {
  return call_and_complete("rdma_join_multicast", id, [&](Identifier& identifier) {
    return identifier.join(group, false, user_context);
  });
}

int farwire_rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* attributes,
                                   void* user_context) {
  return call_and_complete("rdma_join_multicast_ex", id, [&](Identifier& identifier) -> Result<> {
    if (attributes->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
        attributes->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
      return fail(EINVAL, "it takes an address, and the flag of a full or a send-only member");
    }
    const bool sends_only = attributes->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
    return identifier.join(attributes->addr, sends_only, user_context);
  });
}

int farwire_rdma_leave_multicast(rdma_cm_id* id, sockaddr* group) {
  return zero_or_minus_one(
      run_destroy("rdma_leave_multicast", cm_object(id),
                  [&](Identifier& identifier) { return identifier.memberships().leave(group); }));
}

int farwire_rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* initial) {
  return call_on("rdma_create_qp", id,
                 [&](Identifier& identifier) { return cm::create_qp(identifier, pd, *initial); });
}

int farwire_rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* initial) {
  return call_on("rdma_create_qp_ex", id, [&](Identifier& identifier) {
    return create_extended_qp(
        identifier.device(), *initial, [&](ibv_pd* pd, ibv_qp_init_attr& plain) {
          return cm::create_qp(identifier, pd, plain).map([&] { return object(id->qp); });
        });
  });
}

void farwire_rdma_destroy_qp(rdma_cm_id* id) {
  (void)run_destroy("rdma_destroy_qp", cm_object(id), cm::destroy_qp);
}

int farwire_rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  return call_on("rdma_init_qp_attr", id, [&](Identifier& identifier) {
    return identifier.connection().qp_attributes(*attributes).map([&](int found) {
      *mask = found;
    });
  });
}

int farwire_rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* initial) {
  return call_on("rdma_create_srq", id,
                 [&](Identifier& identifier) { return cm::create_srq(identifier, pd, *initial); });
}

// The extended structure starts with the plain one.
int farwire_rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* initial) {
  return call_on("rdma_create_srq_ex", id, [&](Identifier& identifier) -> Result<> {
    if ((initial->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && initial->srq_type != IBV_SRQT_BASIC) {
      return fail(EOPNOTSUPP, "only basic SRQs are supported");
    }
    const bool has_domain = (initial->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0;
    return cm::create_srq(identifier, has_domain ? initial->pd : nullptr,
                          *reinterpret_cast<ibv_srq_init_attr*>(initial));
  });
}

void farwire_rdma_destroy_srq(rdma_cm_id* id) {
  (void)run_destroy("rdma_destroy_srq", cm_object(id), cm::destroy_srq);
}

int farwire_rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* address, ibv_pd* pd,
                           ibv_qp_init_attr* initial) {
  return zero_or_minus_one(run("rdma_create_ep", [&] {
    return manager()
        .and_then(
            [&](cm::Manager* found) { return cm::create_endpoint(*found, *address, pd, initial); })
        .map([&](Identifier* created) { *id = created; });
  }));
}

void farwire_rdma_destroy_ep(rdma_cm_id* id) {
  (void)run_destroy("rdma_destroy_ep", cm_object(id), cm::destroy_endpoint);
}

int farwire_rdma_get_request(rdma_cm_id* listener, rdma_cm_id** id) {
  return zero_or_minus_one(run_cancellable("rdma_get_request", [&] {
    return with(cm_object(listener), cm::next_request).map([&](Identifier* next) { *id = next; });
  }));
}

int farwire_rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                             rdma_addrinfo** result) {
  return cm::get_address_info(node, service, hints, *result);
}

void farwire_rdma_freeaddrinfo(rdma_addrinfo* list) { cm::free_address_info(list); }
