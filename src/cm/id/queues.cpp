#include "cm/id/queues.hpp"

namespace farwire::cm {
namespace {

Result<core::ProtectionDomain*> domain_for(Identifier& id, ibv_pd* domain) {
  auto device = id.addresses().open_device();
  if (!device) return pass_on(device);
  if (domain == nullptr) domain = id.pd;
  if (domain == nullptr) domain = &(*device)->default_domain;
  if (domain->context != id.verbs) return fail(EINVAL, "the PD is not of the id's own context");
  return static_cast<core::ProtectionDomain*>(domain);
}

Result<> create_cq(rdma_cm_id& id, ibv_cq*& queue, ibv_comp_channel*& events, uint32_t depth) {
  if (queue != nullptr) return {};
  core::Context& context = core::Context::from(id.verbs);
  auto channel = core::CompletionChannel::create(context);
  if (!channel) return pass_on(channel);
  events = *channel;
  const int entries = static_cast<int>(std::clamp(depth, 1U, core::limits::completions));
  return core::CompletionQueue::create(context, entries, &id, *channel, 0)
      .map([&](core::CompletionQueue* created) { queue = created; });
}

template <class Object, class Handle>
void destroy_if_any(Handle*& handle, const char* call) {
  if (auto* object = static_cast<Object*>(std::exchange(handle, nullptr))) {
    (void)object->owner().destroy(*object, call);
  }
}

Result<> make_qp(Identifier& id, core::ProtectionDomain& domain, ibv_qp_init_attr& initial) {
  ibv_qp_init_attr wanted = initial;
  if (wanted.srq == nullptr) wanted.srq = id.srq;
  if (wanted.send_cq == nullptr) {
    auto made = create_cq(id, id.send_cq, id.send_cq_channel, wanted.cap.max_send_wr);
    if (!made) return made;
    wanted.send_cq = id.send_cq;
  }
  if (wanted.recv_cq == nullptr) {
    auto* shared = static_cast<core::SharedReceiveQueue*>(wanted.srq);
    const uint32_t depth = shared != nullptr ? shared->query().max_wr : wanted.cap.max_recv_wr;
    if (auto made = create_cq(id, id.recv_cq, id.recv_cq_channel, depth); !made) return made;
    wanted.recv_cq = id.recv_cq;
  }
  auto created = core::QueuePair::create(domain, wanted);
  if (!created) return pass_on(created);
  id.qp = *created;
  initial.cap = wanted.cap;
  return id.connection().prepare(**created);
}

}  // namespace

Result<> create_qp(Identifier& id, ibv_pd* domain, ibv_qp_init_attr& initial) {
  if (id.qp != nullptr) return fail(EINVAL, "the id has a QP already");
  auto chosen = domain_for(id, domain);
  if (!chosen) return pass_on(chosen);
  auto made = make_qp(id, **chosen, initial);
  if (made) {
    id.pd = *chosen;
  } else {
    destroy_qp(id);
  }
  return made;
}

void destroy_qp(Identifier& id) {
  constexpr const char* call = "rdma_destroy_qp";
  ibv_qp* qp = id.give_up_qp();
  destroy_if_any<core::QueuePair>(qp, call);
  destroy_if_any<core::CompletionQueue>(id.send_cq, call);
  destroy_if_any<core::CompletionChannel>(id.send_cq_channel, call);
  destroy_if_any<core::CompletionQueue>(id.recv_cq, call);
  destroy_if_any<core::CompletionChannel>(id.recv_cq_channel, call);
}

Result<> create_srq(Identifier& id, ibv_pd* domain, ibv_srq_init_attr& initial) {
  if (id.srq != nullptr) return fail(EINVAL, "the id has an SRQ already");
  auto chosen = domain_for(id, domain);
  if (!chosen) return pass_on(chosen);
  return core::SharedReceiveQueue::create(**chosen, initial).map([&](auto* created) {
    id.srq = created;
    id.pd = *chosen;
  });
}

void destroy_srq(Identifier& id) {
  destroy_if_any<core::SharedReceiveQueue>(id.srq, "rdma_destroy_srq");
}

}  // namespace farwire::cm
