#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "memory/lanes.hpp"

// Touches a peer's mapped pages in a way that the peer can cancel. Each access is a restartable
// sequence, see rseq(2), that begins with a look at its lane. A thread that is stopped within one
// starts it again when it resumes, so the owner need not wait for that thread.
namespace farwire::memory {

// It takes x86-64, and glibc 2.35 or later. The other calls need it.
bool can_restart_accesses();

// For at least one byte, and ranges that do not overlap. The last byte lands last. False if it was
// cancelled, when some bytes may have moved.
bool copy_unless_cancelled(Lane& lane, std::byte* to, const std::byte* from, size_t size);

// They give the word's old value, or nothing if they were cancelled and have not changed it.
std::optional<uint64_t> add_unless_cancelled(Lane& lane, std::byte* word, uint64_t addend);
std::optional<uint64_t> swap_unless_cancelled(Lane& lane, std::byte* word, uint64_t expected,
                                              uint64_t desired);

}  // namespace farwire::memory
