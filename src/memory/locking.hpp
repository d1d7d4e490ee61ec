#pragma once

namespace farwire::memory {

bool may_lock_without_limit();

// As mlockall(2), but it leaves out our shared files. They are large and sparse, and locking would
// fill them.
int lock_programs_memory(int flags) noexcept;

}  // namespace farwire::memory
