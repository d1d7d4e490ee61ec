#pragma once

#include <cstdint>

#include "host/memory_map.hpp"

// Swaps the pages under a range of addresses and keeps their contents.
//
// The range may hold the heap, so these functions take values, store to nothing but the stack and
// errno, and cannot return a Result. They block signals while they work. They make raw system
// calls, because UCX and libfabric hook libc's and would drop their registrations.
namespace farwire::memory {

// Pages of this process, and their place in a file.
struct Placement {
  host::AddressRange range;
  uint64_t offset;

  host::AddressRange offsets() const { return {offset, offset + range.size()}; }
  Placement part(host::AddressRange addresses) const {
    return {addresses, offset + (addresses.begin - range.begin)};
  }
  Placement part_at(host::AddressRange file_offsets) const {
    const uintptr_t begin = range.begin + (file_offsets.begin - offset);
    return {{begin, begin + file_offsets.size()}, file_offsets.begin};
  }
};

// Whether another thread of the program may store to the pages meanwhile.
enum class Company { alone, threads };

// Turns private, writable pages into a shared mapping of a hole in `file`. `pagemap` is the
// process's file of that name. Another thread's stores can be lost. Failure changes nothing.
[[nodiscard]] bool make_shared(Placement pages, int file, int pagemap);

// Turns a shared mapping of `file` into private pages that no longer need its contents. With
// Company::threads it loses no store, but leaves a private mapping of the file where it would
// otherwise leave anonymous memory. Failure leaves the pages shared.
[[nodiscard]] bool make_private(Placement pages, int protection, int file, Company company);

// Frees the file's pages at these offsets.
void punch(int file, host::AddressRange offsets);

}  // namespace farwire::memory
