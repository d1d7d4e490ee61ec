#pragma once

#include <rdma/rdma_cma.h>

#include <optional>

#include "cm/id/addresses.hpp"

namespace farwire::cm {

// What the two sides of a connection have offered so far, and the QP attributes that follow.
class Negotiation {
 public:
  Negotiation();

  // Our terms, from what the program has passed to rdma_connect or rdma_accept.
  Result<Terms> offer(const rdma_cm_id& id, const rdma_conn_param* parameters) const;
  void set_ours(const Terms& ours);
  void take_request(const Terms& theirs);
  void take_reply(const Terms& theirs);

  // Fills in the attributes for the state that `attributes` names, and returns their mask.
  Result<int> qp_attributes(const Addresses& addresses, ibv_qp_type type,
                            ibv_qp_attr& attributes) const;

 private:
  Terms ours_;
  std::optional<Terms> theirs_;
};

}  // namespace farwire::cm
