#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "host/memory_map.hpp"

namespace farwire::memory {

// Where a region lies, as far as free() can take its pages away without a call that we see.
enum class Heap : uint8_t {
  none,
  main,       // glibc lowers the break.
  removable,  // A second or later heap of another arena, which glibc unmaps once it is empty.
  other,
};

// What free() needs to know about regions, in a form that it reads with no lock. Changes come under
// the lock of the watch. All zeros is the empty map.
class HeapMap {
 public:
  // The size and alignment of a heap in glibc's other arenas, on 64-bit systems.
  static constexpr uintptr_t heap_size = uintptr_t{64} << 20;

  static constexpr uintptr_t block_size = 4096;

  // A region is intact, then perhaps fragile, and is then removed.
  void add(Heap heap, host::AddressRange region);
  void make_fragile(Heap heap, host::AddressRange region);
  void remove(Heap heap, host::AddressRange region, bool is_fragile);

  // Whether the chunk may overlap an intact region.
  bool may_be_registered(host::AddressRange chunk) const {
    const uintptr_t last = (chunk.end - 1) / block_size;
    for (uintptr_t block = chunk.begin / block_size; block <= last; ++block) {
      const Cover cover = covers_[block % covers_.size()].load(std::memory_order_relaxed);
      if (cover.regions != 0 && cover.overlaps(Cover::of(chunk, block))) [[unlikely]] {
        return true;
      }
    }
    return false;
  }

  // Whether a chunk of at most one block can be freed with no further look. It has no branch, since
  // one that depends on the address would often be mispredicted.
  bool is_far_from_regions(host::AddressRange chunk) const {
    return (regions_at(chunk.begin) | regions_at(chunk.end) |
            fragile_.load(std::memory_order_relaxed)) == 0;
  }
  // Whether any later free() may give registered pages back to the kernel.
  bool has_fragile() const { return fragile_.load(std::memory_order_relaxed) != 0; }
  // No region of the main heap that still has its pages ends above this.
  uintptr_t main_end() const { return main_end_.load(std::memory_order_relaxed); }
  void lower_main_end(uintptr_t end) { main_end_ = std::min(main_end(), end); }

  bool has_removable() const { return removable_used_.load(std::memory_order_relaxed) != 0; }
  // Calls `visit(start)` for each removable heap that has a fragile region.
  template <class Visit>
  void for_each_removable(Visit visit) const {
    for (size_t index = 0; index < removable_used_; ++index) {
      if (const uintptr_t start = removable_[index].start) visit(start);
    }
  }

 private:
  static constexpr uintptr_t step_size = 16;

  // How many regions touch a block, or one a multiple of 1 GiB away, and between which steps. The
  // steps spare the small chunks beside a buffer the lock.
  struct alignas(4) Cover {
    uint16_t regions;
    uint8_t first;
    uint8_t last;

    static Cover of(host::AddressRange range, uintptr_t block) {
      const host::AddressRange part = range.within({block * block_size, (block + 1) * block_size});
      return {1, static_cast<uint8_t>(part.begin % block_size / step_size),
              static_cast<uint8_t>((part.end - 1) % block_size / step_size)};
    }
    bool overlaps(Cover other) const { return first <= other.last && other.first <= last; }
  };
  struct Removable {
    std::atomic<uintptr_t> start;
    uint32_t regions;
  };

  uint32_t regions_at(uintptr_t address) const {
    return covers_[address / block_size % covers_.size()].load(std::memory_order_relaxed).regions;
  }
  void cover(host::AddressRange region, int change);
  void count_removable(uintptr_t address, int change);

  std::atomic<uint32_t> fragile_{};
  std::atomic<uint32_t> removable_used_{};
  std::atomic<uintptr_t> main_end_{};
  std::array<Removable, 1024> removable_{};
  std::array<std::atomic<Cover>, size_t{1} << 18> covers_{};
};

}  // namespace farwire::memory
