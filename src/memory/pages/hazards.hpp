#pragma once

#include "host/memory_map.hpp"

// What makes it unsafe to swap the pages under a range of addresses.
namespace farwire::memory {

// Whether the calling thread stores to `range` merely by running: its frames, on whichever stack
// they are, its errno and its control block. It stores to nothing but the stack.
bool caller_runs_on(host::AddressRange range);

// Whether `range` overlaps the stack of any thread, or may do so for all that we can find out.
// `map` is a descriptor of host::memory_map_path.
bool may_hold_a_stack(host::AddressRange range, int map);

}  // namespace farwire::memory
