#pragma once

#include <cstddef>
#include <string>

#include "host/memory_map.hpp"
#include "memory/access_guard.hpp"
#include "memory/key_table.hpp"

// The way into a region of this process that works whatever has become of its memory. `region` is
// never a window. After false, some bytes may have moved.
namespace farwire::memory {

// The last byte lands last.
bool copy_to_region(const RegionRecord& region, std::byte* to, const std::byte* from, size_t size);
bool copy_from_region(const RegionRecord& region, std::byte* to, const std::byte* from,
                      size_t size);

// Whether the processor may make an atomic on the word, for as long as `guard` lasts.
bool is_open_to_atomics(const AccessGuard& guard, const RegionRecord& region, std::byte* word);

// Whether the range still has the pages that were registered. It takes a system call.
bool has_its_pages(const RegionRecord& region, host::AddressRange range);
// What has become of a range that could not be reached. Empty if nothing is known to be wrong.
std::string why_unreachable(const RegionRecord& region, host::AddressRange range);

}  // namespace farwire::memory
