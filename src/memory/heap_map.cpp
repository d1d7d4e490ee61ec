#include "memory/heap_map.hpp"

#include <algorithm>
#include <span>

namespace farwire::memory {

void HeapMap::add(Heap heap, host::AddressRange region) {
  if (heap == Heap::none) return;
  cover(region, +1);
  if (heap == Heap::main) main_end_ = std::max(main_end(), region.end);
}

void HeapMap::make_fragile(Heap heap, host::AddressRange region) {
  if (heap == Heap::none) return;
  ++fragile_;
  if (heap == Heap::removable) count_removable(region.begin, +1);
  cover(region, -1);
}

void HeapMap::remove(Heap heap, host::AddressRange region, bool is_fragile) {
  if (heap == Heap::none) return;
  if (!is_fragile) return cover(region, -1);
  --fragile_;
  if (heap == Heap::removable) count_removable(region.begin, -1);
}

void HeapMap::cover(host::AddressRange region, int change) {
  const uintptr_t first = region.begin / block_size;
  // One lap more than the table has would change nothing but the counts.
  const uintptr_t last = std::min((region.end - 1) / block_size, first + covers_.size());
  for (uintptr_t block = first; block <= last; ++block) {
    std::atomic<Cover>& entry = covers_[block % covers_.size()];
    const Cover part = Cover::of(region, block);
    Cover next = entry.load(std::memory_order_relaxed);
    if (change > 0) {
      next.first = next.regions == 0 ? part.first : std::min(next.first, part.first);
      next.last = next.regions == 0 ? part.last : std::max(next.last, part.last);
    }
    // A count that has reached its limit stays, which only costs time.
    if (next.regions != UINT16_MAX) next.regions = static_cast<uint16_t>(next.regions + change);
    entry.store(next, std::memory_order_relaxed);
  }
}

void HeapMap::count_removable(uintptr_t address, int change) {
  const uintptr_t start = address / heap_size * heap_size;
  const auto holding = [&](uintptr_t wanted) {
    return std::ranges::find_if(removable_, [&](const auto& heap) { return heap.start == wanted; });
  };
  auto entry = holding(start);
  if (entry == removable_.end() && change > 0) entry = holding(0);
  if (entry == removable_.end()) return;
  entry->regions += change;
  entry->start = entry->regions != 0 ? start : 0;

  auto used =
      std::max(removable_used_.load(), static_cast<uint32_t>(entry - removable_.begin()) + 1);
  while (used != 0 && removable_[used - 1].start == 0) --used;
  removable_used_ = used;
}

}  // namespace farwire::memory
