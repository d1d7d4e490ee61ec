// The verbs that create, change and destroy the objects of a context.

#include "abi/boundary.hpp"
#include "abi/engine_calls.hpp"
#include "abi/verbs/handles.hpp"
#include "core/mr/prefetch.hpp"

using namespace farwire;        // NOLINT(google-build-using-namespace)
using namespace farwire::abi;   // NOLINT(google-build-using-namespace)
using namespace farwire::core;  // NOLINT(google-build-using-namespace)

namespace {

int destroy(const char* call, Resource* resource) {
  return zero_or_errno(run_destroy(
      call, resource, [&](Resource& victim) { return victim.owner().destroy(victim, call); }));
}

}  // namespace

ibv_pd* farwire_ibv_alloc_pd(ibv_context* context) {
  return pointer_or_null(run_on("ibv_alloc_pd", object(context), ProtectionDomain::create));
}

int farwire_ibv_dealloc_pd(ibv_pd* pd) { return destroy("ibv_dealloc_pd", object(pd)); }

void farwire::abi::fill_domain_calls(verbs_context& context) {
  context.alloc_td = [](ibv_context* handle, ibv_td_init_attr* initial) -> ibv_td* {
    return pointer_or_null(run_on("ibv_alloc_td", object(handle), [&](Context& opened) {
      return ThreadDomain::create(opened, *initial);
    }));
  };
  context.dealloc_td = [](ibv_td* td) { return destroy("ibv_dealloc_td", object(td)); };
  context.alloc_parent_domain = [](ibv_context* handle,
                                   ibv_parent_domain_init_attr* initial) -> ibv_pd* {
    return pointer_or_null(run_on("ibv_alloc_parent_domain", object(handle), [&](Context& opened) {
      return ProtectionDomain::create_parent(opened, *initial);
    }));
  };
}

ibv_mr* farwire_ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                 unsigned access) {
  return pointer_or_null(run_on("ibv_reg_mr", object(pd), [&](ProtectionDomain& domain) {
    return MemoryRegion::create(domain, address, length, iova, access);
  }));
}

int farwire_ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length,
                         int access) {
  const auto changed = run_on("ibv_rereg_mr", object(mr), [&](MemoryRegion& region) {
    return region.change(flags, object(pd), address, length, static_cast<unsigned>(access));
  });
  if (changed) return 0;
  const bool is_intact =
      mr == nullptr || object(mr)->device().is_inherited() || object(mr)->is_live();
  return is_intact ? IBV_REREG_MR_ERR_INPUT : IBV_REREG_MR_ERR_CMD;
}

int farwire_ibv_dereg_mr(ibv_mr* mr) { return destroy("ibv_dereg_mr", object(mr)); }

void farwire::abi::fill_memory_calls(verbs_context& context) {
  ibv_context_ops& table = context.context.ops;
  table.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) -> ibv_mw* {
    return pointer_or_null(run_on("ibv_alloc_mw", object(pd), [&](ProtectionDomain& domain) {
      return MemoryWindow::create(domain, type);
    }));
  };
  table.bind_mw = [](ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* request) {
    return zero_or_errno(run_on("ibv_bind_mw", object(qp),
                                [&](QueuePair& pair) { return pair.bind(*object(mw), *request); }));
  };
  table.dealloc_mw = [](ibv_mw* mw) { return destroy("ibv_dealloc_mw", object(mw)); };
  context.advise_mr = [](ibv_pd* pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* segments,
                         uint32_t count) {
    return zero_or_errno(run_on("ibv_advise_mr", object(pd), [&](ProtectionDomain& domain) {
      return prefetch(domain, advice, flags, {segments, count});
    }));
  };
}

ibv_comp_channel* farwire_ibv_create_comp_channel(ibv_context* context) {
  return pointer_or_null(
      run_on("ibv_create_comp_channel", object(context), CompletionChannel::create));
}

int farwire_ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy("ibv_destroy_comp_channel", object(channel));
}

ibv_cq* farwire_ibv_create_cq(ibv_context* context, int depth, void* user_context,
                              ibv_comp_channel* channel, int vector) {
  return pointer_or_null(run_on("ibv_create_cq", object(context), [&](Context& opened) {
    return CompletionQueue::create(opened, depth, user_context, object(channel), vector);
  }));
}

int farwire_ibv_resize_cq(ibv_cq* cq, int depth) {
  return zero_or_errno(run_on("ibv_resize_cq", object(cq),
                              [&](CompletionQueue& queue) { return queue.resize(depth); }));
}

int farwire_ibv_destroy_cq(ibv_cq* cq) { return destroy("ibv_destroy_cq", object(cq)); }

int farwire_ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** user_context) {
  return zero_or_minus_one(run_cancellable("ibv_get_cq_event", [&] {
    return with(object(channel), [&](CompletionChannel& events) {
      return events.take().map([&](CompletionQueue* queue) {
        *cq = queue;
        *user_context = queue->cq_context;
      });
    });
  }));
}

void farwire_ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  object(cq)->completion_debt().acknowledge(count);
}

ibv_srq* farwire_ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* initial) {
  return pointer_or_null(run_on("ibv_create_srq", object(pd), [&](ProtectionDomain& domain) {
    return SharedReceiveQueue::create(domain, *initial);
  }));
}

int farwire_ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return zero_or_errno(run_on("ibv_modify_srq", object(srq), [&](SharedReceiveQueue& queue) {
    return queue.modify(*attributes, mask);
  }));
}

int farwire_ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return zero_or_errno(run_on("ibv_query_srq", object(srq), [&](SharedReceiveQueue& queue) {
    *attributes = queue.query();
    return Result<>();
  }));
}

int farwire_ibv_destroy_srq(ibv_srq* srq) { return destroy("ibv_destroy_srq", object(srq)); }

ibv_qp* farwire_ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* initial) {
  return pointer_or_null(run_on("ibv_create_qp", object(pd), [&](ProtectionDomain& domain) {
    return QueuePair::create(domain, *initial);
  }));
}

int farwire_ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return zero_or_errno(run_on("ibv_modify_qp", object(qp),
                              [&](QueuePair& pair) { return pair.modify(*attributes, mask); }));
}

// The mask is a hint, and all attributes are at hand.
int farwire_ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/,
                         ibv_qp_init_attr* initial) {
  return zero_or_errno(run_on("ibv_query_qp", object(qp), [&](QueuePair& pair) {
    pair.query(*attributes, *initial);
    return Result<>();
  }));
}

int farwire_ibv_destroy_qp(ibv_qp* qp) {
  const char* call = "ibv_destroy_qp";
  return zero_or_errno(run_destroy(call, object(qp), [&](QueuePair& victim) {
    return victim.device().groups().check_detached(victim).and_then(
        [&] { return victim.owner().destroy(victim, call); });
  }));
}

// The GID alone names a group.
int farwire_ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t /*lid*/) {
  return zero_or_errno(run_on("ibv_attach_mcast", object(qp), [&](QueuePair& pair) {
    return pair.device().groups().attach(pair, from_gid(*group));
  }));
}

int farwire_ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t /*lid*/) {
  return zero_or_errno(run_destroy("ibv_detach_mcast", object(qp), [&](QueuePair& pair) {
    return pair.device().groups().detach(pair, from_gid(*group));
  }));
}

ibv_ah* farwire_ibv_create_ah(ibv_pd* pd, ibv_ah_attr* address) {
  return pointer_or_null(run_on("ibv_create_ah", object(pd), [&](ProtectionDomain& domain) {
    return AddressHandle::create(domain, *address);
  }));
}

int farwire_ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* completion,
                                ibv_grh* header, ibv_ah_attr* address) {
  return zero_or_minus_one(run_on("ibv_init_ah_from_wc", object(context), [&](Context& opened) {
    return reply_address(opened.device(), port, *completion, header).map([&](const auto& found) {
      *address = found;
    });
  }));
}

int farwire_ibv_destroy_ah(ibv_ah* ah) { return destroy("ibv_destroy_ah", object(ah)); }
