#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

// The calls that can take registered pages away. The preloaded library stands in front of them,
// and passes each on untouched until the first registration puts ours in between.
namespace farwire::memory {

class HeapMap;

struct MemoryCalls {
  void (*free)(void* memory);
  void* (*realloc)(void* memory, size_t size);
  int (*malloc_trim)(size_t pad);
  void* (*mmap)(void* address, size_t size, int protection, int flags, int fd, off_t offset);
  int (*munmap)(void* address, size_t size);
  void* (*mremap)(void* address, size_t size, size_t new_size, int flags, void* wanted);
  int (*mprotect)(void* address, size_t size, int protection);
  int (*pkey_mprotect)(void* address, size_t size, int protection, int key);
  int (*brk)(void* end);
  void* (*sbrk)(intptr_t change);
  void* (*shmat)(int id, const void* address, int flags);
  int (*shmdt)(const void* address);
};

struct MemoryHooks {
  MemoryCalls current;  // Where the program's calls go. Other threads read it as it changes.
  MemoryCalls next;     // glibc's, an allocator's or a sanitizer's.
  const HeapMap*
      heaps;  // Once glibc's free is watched. Most blocks need no more than a look at it.
};

template <class Function>
void redirect(Function*& call, Function* to) {
  __atomic_store_n(&call, to, __ATOMIC_RELEASE);
}

}  // namespace farwire::memory
