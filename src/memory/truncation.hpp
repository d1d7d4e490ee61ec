#pragma once

#include <cstddef>

#include "host/memory_map.hpp"

namespace farwire::memory {

// How many bytes at the end of a writable range are in pages past the end of their file. It is 0 if
// the file has neither a name nor a descriptor. The kernel reports such pages just as it reports a
// full disk. This allocates nothing.
size_t truncated_tail(host::AddressRange range);

}  // namespace farwire::memory
