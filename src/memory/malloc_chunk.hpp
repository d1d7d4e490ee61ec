#pragma once

#include "memory/heap_map.hpp"
#include "util/bytes.hpp"

namespace farwire::memory {

// The two words that glibc keeps before each block, as its MallocInternals page describes them.
class Chunk {
 public:
  explicit Chunk(const void* memory) : start_(as_address(memory)), head_(word_before(start_, 1)) {}

  bool has_own_mapping() const { return (head_ & is_mmapped) != 0; }
  bool is_small() const { return (head_ & (-HeapMap::block_size | is_mmapped)) == 0; }
  // A block in use also has the first word of the next chunk.
  host::AddressRange block() const { return {start_, start_ + size() - sizeof(size_t)}; }
  host::AddressRange mapping() const {
    const uintptr_t header = start_ - 2 * sizeof(size_t);
    return {header - word_before(start_, 2), header + size()};
  }

  // glibc trims only when a chunk and its free neighbours come to this much.
  bool may_empty_other_arena() const {
    constexpr size_t least = size_t{64} << 10;
    if ((head_ & in_other_arena) == 0) return false;
    const size_t previous = (head_ & previous_in_use) == 0 ? word_before(start_, 2) : 0;
    return previous + size() + word_before(start_ + size(), 1) >= least;
  }

 private:
  static constexpr size_t previous_in_use = 1;
  static constexpr size_t is_mmapped = 2;
  static constexpr size_t in_other_arena = 4;

  static size_t word_before(uintptr_t address, size_t words) {
    return __atomic_load_n(reinterpret_cast<const size_t*>(address) - words, __ATOMIC_RELAXED);
  }
  size_t size() const { return head_ & ~size_t{7}; }

  uintptr_t start_;
  size_t head_;
};

}  // namespace farwire::memory
