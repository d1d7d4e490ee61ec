#pragma once

#include "cm/id/identifier.hpp"

// The QP, CQs and SRQ that rdma_cm makes for an id. Hold no lock.
namespace farwire::cm {

Result<> create_qp(Identifier& id, ibv_pd* domain, ibv_qp_init_attr& initial);
void destroy_qp(Identifier& id);
Result<> create_srq(Identifier& id, ibv_pd* domain, ibv_srq_init_attr& initial);
void destroy_srq(Identifier& id);

}  // namespace farwire::cm
