#pragma once

#include <sys/types.h>

#include <string_view>

#include "util/descriptor.hpp"

namespace farwire::roce {

// Copies a Unix socket with this abstract name from a process that cannot hand it over because it
// is stopped. Accepted connections share their listener's name, hence `is_listener`. The result is
// empty if there is no such socket, or if the kernel would not let us trace the process.
Descriptor borrow_socket(pid_t holder, std::string_view name, bool is_listener);

}  // namespace farwire::roce
