// The symbols of librdmacm that exist only so that programs can load.

#include "abi/stubs.hpp"

FARWIRE_RETURNS_MINUS_ONE(rdma_get_remote_ece)
FARWIRE_RETURNS_MINUS_ONE(rdma_query_addrinfo)
FARWIRE_RETURNS_MINUS_ONE(rdma_reject_ece)
FARWIRE_RETURNS_MINUS_ONE(rdma_resolve_addrinfo)
FARWIRE_RETURNS_MINUS_ONE(rdma_set_local_ece)
FARWIRE_RETURNS_MINUS_ONE(rdma_write_cm_event)

FARWIRE_RETURNS_MINUS_ONE(riomap)
FARWIRE_RETURNS_MINUS_ONE(riounmap)
FARWIRE_RETURNS_MINUS_ONE(riowrite)
