#pragma once

#include "core/device/context.hpp"
#include "core/qp/receive_queue.hpp"

namespace farwire::core {

class SharedReceiveQueue final : public ibv_srq, public Resource {
 public:
  // Writes the granted sizes back.
  static Result<SharedReceiveQueue*> create(ProtectionDomain& domain, ibv_srq_init_attr& initial);

  int post(ibv_recv_wr* requests, ibv_recv_wr** failed);
  Result<> modify(ibv_srq_attr& attributes, int mask);
  ibv_srq_attr query();

  bool claim(ClaimedReceive& claimed);
  DomainId domain() const { return domain_->id(); }

 private:
  SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_init_attr& initial);

  Use<ProtectionDomain> domain_;
  Mutex lock_;
  ReceiveQueue queue_;
  bool has_explained_ = false;
  uint32_t limit_ = 0;  // The limit event is armed while this is not 0.
};

}  // namespace farwire::core
