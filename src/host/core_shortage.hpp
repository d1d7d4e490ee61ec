#pragma once

#include "util/time.hpp"

namespace farwire::host {

// Whether the calling thread has lately spent much of its time waiting for a core. It asks the
// kernel at most every 10 ms, allocates nothing, and is false where the kernel does not say.
bool are_cores_short(Instant now);

}  // namespace farwire::host
