#include "cm/id/endpoint.hpp"

#include "cm/id/queues.hpp"
#include "util/cancellation.hpp"

namespace farwire::cm {
namespace {

Result<> prepare(Identifier& id, const rdma_addrinfo& address, ibv_pd* domain,
                 ibv_qp_init_attr* initial) {
  if (initial != nullptr) initial->qp_type = id.qp_type;
  if ((address.ai_flags & RAI_PASSIVE) != 0) {
    id.pd = domain;
    if (initial != nullptr) id.qp_template() = *initial;
    return id.bind(address.ai_src_addr);
  }
  return id.resolve_address(address.ai_src_addr, address.ai_dst_addr)
      .and_then([&] { return id.complete(); })
      .and_then([&] { return id.resolve_route(); })
      .and_then([&] { return id.complete(); })
      .and_then([&] { return initial != nullptr ? create_qp(id, domain, *initial) : Result<>(); });
}

}  // namespace

Result<Identifier*> create_endpoint(Manager& manager, const rdma_addrinfo& address, ibv_pd* domain,
                                    ibv_qp_init_attr* initial) {
  if (address.ai_qp_type < IBV_QPT_RC || address.ai_qp_type > IBV_QPT_UD) {
    return fail(address.ai_qp_type > IBV_QPT_UD ? EOPNOTSUPP : EINVAL,
                "QP type {} is not RC, UC or UD", address.ai_qp_type);
  }
  auto id = Identifier::create(manager, nullptr, nullptr,
                               static_cast<rdma_port_space>(address.ai_port_space),
                               static_cast<ibv_qp_type>(address.ai_qp_type));
  if (!id) return id;
  auto prepared = prepare(**id, address, domain, initial);
  if (prepared) return id;
  destroy_endpoint(**id);
  return pass_on(prepared);
}

void destroy_endpoint(Identifier& id) {
  destroy_qp(id);
  destroy_srq(id);
  id.destroy();
}

Result<Identifier*> next_request(Identifier& listener) {
  if (!listener.is_synchronous()) return fail(EINVAL, "the listener has an event channel");
  if (auto arrived = listener.complete(); !arrived) return pass_on(arrived);
  if (listener.event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    return fail(EINVAL, "the id is not listening");
  }
  const NoCancellation no_cancellation;
  Identifier& id = Identifier::from(listener.event->id);
  id.event = std::exchange(listener.event, nullptr);
  if (auto initial = listener.qp_template()) {
    if (auto created = create_qp(id, listener.pd, *initial); !created) {
      id.destroy();
      return pass_on(created);
    }
  }
  return &id;
}

}  // namespace farwire::cm
