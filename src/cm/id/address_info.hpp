#pragma once

#include <rdma/rdma_cma.h>

namespace farwire::cm {

// rdma_getaddrinfo: 0, an EAI_ code, or -1 with errno set. The result is made with malloc, since
// programs free and replace its parts.
int get_address_info(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo*& result);
void free_address_info(rdma_addrinfo* list);

}  // namespace farwire::cm
