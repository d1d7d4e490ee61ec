#include "memory/region_access.hpp"

#include <fmt/format.h>

#include "memory/kernel_copy.hpp"
#include "memory/truncation.hpp"
#include "memory/watch.hpp"
#include "util/time.hpp"

namespace farwire::memory {
namespace {

// A change is one system call, unless another library's hook within it waits for a lock of ours.
constexpr Duration patience_with_a_change = 1s;

// Call it under a guard. A change may well leave the pages where they are, so it is waited for.
bool is_in_place(const RegionRecord& region, const std::byte* start, size_t size) {
  for (Instant deadline = never;; AccessGuard::pause()) {
    const Obstacle obstacle = obstacle_in(region, {as_address(start), as_address(start) + size});
    if (!obstacle.is_changing) return !obstacle.hole;
    deadline = std::min(deadline, Clock::now() + patience_with_a_change);
    if (Clock::now() > deadline) return false;
  }
}

// An adapter puts what lies past the end in the pages that it has pinned, and nobody sees it again.
bool copy_to_truncated_file(const RegionRecord& region, std::byte* to, const std::byte* from,
                            size_t size) {
  if (region.is_on_demand()) return false;
  const size_t lost = truncated_tail({as_address(to), as_address(to) + size});
  return lost != 0 && copy_by_kernel(to, from, size - lost);
}

}  // namespace

bool copy_to_region(const RegionRecord& region, std::byte* to, const std::byte* from, size_t size) {
  const AccessGuard guard;
  if (!region.is_intact()) [[unlikely]] {
    return is_in_place(region, to, size) &&
           (copy_by_kernel(to, from, size) || copy_to_truncated_file(region, to, from, size));
  }
  if (size != 0) copy_payload_in_order(to, from, size);
  return true;
}

bool copy_from_region(const RegionRecord& region, std::byte* to, const std::byte* from,
                      size_t size) {
  const AccessGuard guard;
  if (!region.is_intact()) [[unlikely]] {
    return is_in_place(region, from, size) && copy_by_kernel(to, from, size);
  }
  if (size != 0) copy_payload(to, from, size);
  return true;
}

// No system call makes a 64-bit atomic, so the kernel only tries the word.
bool is_open_to_atomics(const AccessGuard& /*guard*/, const RegionRecord& region, std::byte* word) {
  return region.is_intact() || (is_in_place(region, word, sizeof(uint64_t)) && is_writable(word));
}

bool has_its_pages(const RegionRecord& region, host::AddressRange range) {
  return !obstacle_in(region, range).hole && host::is_mapped(range);
}

std::string why_unreachable(const RegionRecord& region, host::AddressRange range) {
  if (const auto hole = obstacle_in(region, range).hole) {
    return fmt::format("the memory at {:#x} was {} while it was registered",
                       hole->range.within(range).begin, hole->cause);
  }
  if (region.is_intact()) return {};
  if (const auto areas = host::examine_memory(range, grants(region.access, Right::local_write));
      !areas && areas.error().code == EFAULT) {
    return areas.error().cause +
           (region.is_on_demand() ? "" : "; it was unmapped or protected while it was registered");
  }
  return fmt::format("the memory at {:#x} is out of reach; its file may have been truncated",
                     range.begin);
}

}  // namespace farwire::memory
