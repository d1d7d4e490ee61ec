// What stands in for free and realloc. Allocators such as jemalloc need none of it, since they call
// munmap as a program does. glibc and the sanitizers unmap by calls that no hook sees.
//
// glibc unmaps a chunk that has a mapping of its own as it is freed. Other chunks stay mapped, and
// keep their keys, until some later free() finds enough room at the top of their heap. So their
// regions become fragile, and each later call is followed by a look at what has gone.
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <unistd.h>

#include "memory/hooks.hpp"
#include "memory/kernel_copy.hpp"
#include "memory/malloc_chunk.hpp"
#include "memory/watch.hpp"
#include "util/valgrind.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
#pragma GCC visibility push(default)
extern void* __curbrk;
[[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                            void (*)(const volatile void*));
[[gnu::weak]] int __sanitizer_get_ownership(const volatile void* memory);
[[gnu::weak]] size_t __sanitizer_get_allocated_size(const volatile void* memory);
#pragma GCC visibility pop
}
// NOLINTEND(bugprone-reserved-identifier)

namespace farwire::memory {
namespace {

using host::AddressRange;

constexpr const char* unmapped_by_free = "freed, and malloc unmapped it";

MemoryCalls next_heap;

[[gnu::noinline]] void notice_removed_heaps() {
  const KeptErrno kept;
  const MappingChange::Moment moment = MappingChange::now();
  heap_map().for_each_removable([&](uintptr_t start) {
    if (host::is_mapped({start, start + 1})) return;
    MappingChange({start, start + HeapMap::heap_size}, moment).lose(unmapped_by_free);
  });
}

void notice_trimming(bool in_other_arena) {
  if (program_break() < heap_map().main_end()) [[unlikely]] {
    notice_lower_break();
  }
  if (in_other_arena) [[unlikely]] {
    notice_removed_heaps();
  }
}

// `call` frees or resizes the chunk, which lies in a heap.
template <class Call>
void release_within_heap(const Chunk& chunk, Call call) {
  const auto call_and_look = [&] {
    const bool in_other_arena = heap_map().has_removable() && chunk.may_empty_other_arena();
    call();
    notice_trimming(in_other_arena);
  };
  if (!heap_map().may_be_registered(chunk.block()) || !has_sturdy_region(chunk.block())) {
    return call_and_look();
  }
  const MappingChange change(chunk.block());
  change.make_fragile();
  call_and_look();
}

[[gnu::noinline]] void free_own_mapping(void* memory) {
  const MappingChange change(Chunk(memory).mapping());
  next_heap.free(memory);
  change.lose(unmapped_by_free);
}

[[gnu::noinline]] void free_within_heap(void* memory) {
  release_within_heap(Chunk(memory), [&] { next_heap.free(memory); });
}

void watched_free(void* memory) {
  if (memory == nullptr) return;
  const Chunk chunk(memory);
  if (chunk.has_own_mapping()) [[unlikely]] {
    return free_own_mapping(memory);
  }
  if (heap_map().has_fragile() || heap_map().may_be_registered(chunk.block())) [[unlikely]] {
    return free_within_heap(memory);
  }
  next_heap.free(memory);
}

void* watched_realloc(void* memory, size_t size) {
  if (memory == nullptr) return next_heap.realloc(memory, size);
  const Chunk chunk(memory);
  void* resized = nullptr;
  if (!chunk.has_own_mapping()) {
    release_within_heap(chunk, [&] { resized = next_heap.realloc(memory, size); });
    return resized;
  }
  const AddressRange before = chunk.mapping();
  const MappingChange change(before);
  resized = next_heap.realloc(memory, size);
  if (resized == memory) {
    change.lose({Chunk(resized).mapping().end, before.end}, "cut off by realloc");
  } else if (resized != nullptr || size == 0) {
    change.lose("moved away by realloc");
  }
  return resized;
}

int watched_malloc_trim(size_t pad) {
  const int result = next_heap.malloc_trim(pad);
  notice_trimming(true);
  return result;
}

// A sanitizer keeps freed memory from reuse for a while, and then unmaps each block of this size.
void before_sanitizer_frees(const volatile void* memory) {
  constexpr size_t least_unmapped = size_t{128} << 10;
  if (__sanitizer_get_ownership(memory) == 0) return;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const AddressRange block{start, start + __sanitizer_get_allocated_size(memory)};
  if (block.size() >= least_unmapped) {
    MappingChange(block).lose("freed, and the sanitizer unmaps blocks of its size");
  } else if (!block.empty() && heap_map().may_be_registered(block) && has_sturdy_region(block)) {
    MappingChange(block).make_fragile();
  }
}

bool has_sanitizer() { return __sanitizer_install_malloc_and_free_hooks != nullptr; }

bool is_glibcs(const MemoryCalls& calls) {
  void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (libc == nullptr) return false;
  const bool are_its_own = dlsym(libc, "free") == reinterpret_cast<void*>(calls.free) &&
                           dlsym(libc, "realloc") == reinterpret_cast<void*>(calls.realloc);
  dlclose(libc);
  return are_its_own;
}

// The start of each heap outside glibc's main arena.
struct HeapHeader {
  uintptr_t arena;  // It follows the header of its first heap.
  uintptr_t previous;
  size_t size;
  size_t accessible_size;

  bool is_plausible() const {
    return arena != 0 && arena % HeapMap::heap_size <= 2 * sizeof *this &&
           previous % HeapMap::heap_size == 0 && size != 0 && size <= accessible_size &&
           accessible_size <= HeapMap::heap_size;
  }
};

}  // namespace

[[gnu::no_sanitize_thread]] uintptr_t program_break() {
  return as_address(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

Heap heap_of(AddressRange region) {
  if (has_sanitizer()) return Heap::other;
  if (next_heap.free == nullptr) return Heap::none;
  // The program's own image lies below the break too, and no chunk overlaps that.
  if (region.begin < program_break()) return Heap::main;

  const uintptr_t start = region.begin / HeapMap::heap_size * HeapMap::heap_size;
  HeapHeader header{};
  if (region.end - start > HeapMap::heap_size || !host::is_mapped({start, region.end}) ||
      !copy_by_kernel(reinterpret_cast<std::byte*>(&header), as_pointer(start), sizeof header) ||
      !header.is_plausible()) {
    return Heap::none;
  }
  return header.previous != 0 ? Heap::removable : Heap::other;
}

void install_heap_hooks() {
  if (has_sanitizer()) {
    __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) {},
                                              before_sanitizer_frees);
    return;
  }
  // Valgrind puts its own allocator behind glibc's names.
  if (farwire_memory_hooks == nullptr || is_under_valgrind()) return;
  auto& [current, next, heaps] = *farwire_memory_hooks();
  if (!is_glibcs(next)) return;
  sbrk(0);  // glibc learns the break on first use.
  next_heap = next;
  redirect(current.free, watched_free);
  redirect(current.realloc, watched_realloc);
  redirect(current.malloc_trim, watched_malloc_trim);
  __atomic_store_n(&heaps, &heap_map(), __ATOMIC_RELEASE);
}

}  // namespace farwire::memory
