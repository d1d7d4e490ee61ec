#pragma once

#include <cstddef>

// For memory that may be missing or protected. The kernel reports that, where the processor would
// raise a signal.
namespace farwire::memory {

// As copy_payload_in_order(), but false where that would crash. Some bytes may have moved by then.
bool copy_by_kernel(std::byte* to, const std::byte* from, size_t size);
// Whether the aligned word can be written just now. Its value stays.
bool is_writable(std::byte* word);

void reset_kernel_copy_after_fork();

}  // namespace farwire::memory
