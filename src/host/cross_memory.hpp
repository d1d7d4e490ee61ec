#pragma once

#include "util/error.hpp"

namespace farwire::host {

// Whether this process may call process_vm_readv and process_vm_writev at all. It finds out
// without dying under a seccomp filter that kills, and without a SIGCHLD. Whether a given peer
// admits them is a further question, which only trying answers.
Result<> check_cross_memory_calls();

}  // namespace farwire::host
