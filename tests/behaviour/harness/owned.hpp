#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "harness/check.hpp"

namespace behaviour {

// Destroys an object, and fails the test if the library refuses.
struct Destroy {
  void operator()(ibv_context* context) const;
  void operator()(ibv_pd* pd) const;
  void operator()(ibv_mr* mr) const;
  void operator()(ibv_comp_channel* channel) const;
  void operator()(ibv_cq* cq) const;
  void operator()(ibv_srq* srq) const;
  void operator()(ibv_qp* qp) const;
  void operator()(ibv_ah* ah) const;
  void operator()(rdma_event_channel* channel) const;
  void operator()(rdma_cm_id* id) const;  // With its QP.
  void operator()(rdma_addrinfo* info) const;
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

template <class T>
Owned<T> own(T* made, Here here = Here()) {
  return Owned<T>(check(made, here));
}

}  // namespace behaviour
