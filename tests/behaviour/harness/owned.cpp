#include "harness/owned.hpp"

#include <gtest/gtest.h>

namespace behaviour {

void Destroy::operator()(ibv_context* context) const { EXPECT_EQ(ibv_close_device(context), 0); }
void Destroy::operator()(ibv_pd* pd) const { EXPECT_EQ(ibv_dealloc_pd(pd), 0); }
void Destroy::operator()(ibv_mr* mr) const { EXPECT_EQ(ibv_dereg_mr(mr), 0); }
void Destroy::operator()(ibv_cq* cq) const { EXPECT_EQ(ibv_destroy_cq(cq), 0); }
void Destroy::operator()(ibv_srq* srq) const { EXPECT_EQ(ibv_destroy_srq(srq), 0); }
void Destroy::operator()(ibv_qp* qp) const { EXPECT_EQ(ibv_destroy_qp(qp), 0); }
void Destroy::operator()(ibv_ah* ah) const { EXPECT_EQ(ibv_destroy_ah(ah), 0); }
void Destroy::operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
void Destroy::operator()(rdma_addrinfo* info) const { rdma_freeaddrinfo(info); }

void Destroy::operator()(ibv_comp_channel* channel) const {
  EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
}

void Destroy::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}

}  // namespace behaviour
