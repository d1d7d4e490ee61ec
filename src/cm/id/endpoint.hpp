#pragma once

#include "cm/id/identifier.hpp"

// The synchronous shortcuts of librdmacm, made of an identifier's own calls.
namespace farwire::cm {

// A bound id for a passive address; for another, a resolved one with its QP.
Result<Identifier*> create_endpoint(Manager& manager, const rdma_addrinfo& address, ibv_pd* domain,
                                    ibv_qp_init_attr* initial);
void destroy_endpoint(Identifier& id);

// Blocks for the next request of a synchronous listener.
Result<Identifier*> next_request(Identifier& listener);

}  // namespace farwire::cm
