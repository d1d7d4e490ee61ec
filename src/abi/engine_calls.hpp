#pragma once

#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>

// verbs.h hides these functions behind macros.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

// What the engine exports: each call under its usual name, after the prefix farwire_. The program's
// own calls come by the prefix farwire_traced_, which adds --trace.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier)
#define FARWIRE_CALL(result, name, parameters, arguments)                     \
  extern "C" [[gnu::visibility("default")]] result farwire_##name parameters; \
  extern "C" [[gnu::visibility("default")]] result farwire_traced_##name parameters;
#include "abi/rdmacm/calls.inc"
#include "abi/rsocket/calls.inc"
#include "abi/verbs/calls.inc"
FARWIRE_CALL(int, rfcntl, (int fd, int command, int argument), ())
#undef FARWIRE_CALL

// A facade defines FARWIRE_CALL as this, and includes its list.
#define FARWIRE_FORWARD(result, name, parameters, arguments) \
  extern "C" result name parameters { return farwire_traced_##name arguments; }
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
