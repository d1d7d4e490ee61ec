#pragma once

#include <cstdint>

#include "host/memory_map.hpp"
#include "memory/heap_map.hpp"
#include "memory/memory_calls.hpp"

namespace farwire::memory {

// The preloaded library has it. Without the launcher it is null.
extern "C" [[gnu::weak, gnu::visibility("default")]] MemoryHooks* farwire_memory_hooks();

void install_mapping_hooks();
void install_heap_hooks();

// After install_heap_hooks().
Heap heap_of(host::AddressRange region);
uintptr_t program_break();

}  // namespace farwire::memory
