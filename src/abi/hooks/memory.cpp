// The calls that can take registered pages away. Each jumps through a table, which leads straight
// to the next definition until the engine has a region to watch.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "abi/hook_calls.hpp"
#include "abi/interposing.hpp"
#include "memory/malloc_chunk.hpp"
#include "memory/memory_calls.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void* __sbrk(intptr_t change);

namespace farwire::hooks {
namespace {

using memory::MemoryCalls;

void find_next_calls();
extern memory::MemoryHooks table;

// dlsym may free a message of its own, which then leaks.
[[gnu::tls_model("initial-exec")]] thread_local bool is_looking_up = false;

// For the constructors of libraries that come before ours.
template <auto Call, class... Arguments>
auto look_up_first(Arguments... arguments) {
  find_next_calls();
  return (table.next.*Call)(arguments...);
}

// An allocator makes these as it starts, and dlsym may allocate.
template <class Result, long Number, class... Arguments>
Result ask_kernel(Arguments... arguments) {
  return (Result)syscall(Number, (long)arguments...);
}

constinit memory::MemoryHooks table{.current = {
                                        .free =
                                            [](void* memory) {
                                              if (!is_looking_up)
                                                look_up_first<&MemoryCalls::free>(memory);
                                            },
                                        .realloc = look_up_first<&MemoryCalls::realloc>,
                                        .malloc_trim = look_up_first<&MemoryCalls::malloc_trim>,
                                        .mmap = ask_kernel<void*, SYS_mmap>,
                                        .munmap = ask_kernel<int, SYS_munmap>,
                                        .mremap = ask_kernel<void*, SYS_mremap>,
                                        .mprotect = ask_kernel<int, SYS_mprotect>,
                                        .pkey_mprotect = look_up_first<&MemoryCalls::pkey_mprotect>,
                                        .brk = look_up_first<&MemoryCalls::brk>,
                                        .sbrk = __sbrk,
                                        .shmat = look_up_first<&MemoryCalls::shmat>,
                                        .shmdt = look_up_first<&MemoryCalls::shmdt>,
                                    }};

template <class Function>
void find_next(Function* MemoryCalls::*call, const char* name) {
  if (__atomic_load_n(&(table.next.*call), __ATOMIC_ACQUIRE) != nullptr) return;
  auto* next = reinterpret_cast<Function*>(abi::NextSymbol(name).address());
  memory::redirect(table.current.*call, next);
  memory::redirect(table.next.*call, next);
}

// mremap takes its last argument as a variadic one, which travels alike on x86-64 and AArch64.
[[gnu::constructor]] void find_next_calls() {
  is_looking_up = true;
  find_next(&MemoryCalls::free, "free");
  find_next(&MemoryCalls::realloc, "realloc");
  find_next(&MemoryCalls::malloc_trim, "malloc_trim");
  find_next(&MemoryCalls::mmap, "mmap");
  find_next(&MemoryCalls::munmap, "munmap");
  find_next(&MemoryCalls::mremap, "mremap");
  find_next(&MemoryCalls::mprotect, "mprotect");
  find_next(&MemoryCalls::pkey_mprotect, "pkey_mprotect");
  find_next(&MemoryCalls::brk, "brk");
  find_next(&MemoryCalls::sbrk, "sbrk");
  find_next(&MemoryCalls::shmat, "shmat");
  find_next(&MemoryCalls::shmdt, "shmdt");
  is_looking_up = false;
}

template <class Function>
Function* current(Function* MemoryCalls::*call) {
  return __atomic_load_n(&(table.current.*call), __ATOMIC_ACQUIRE);
}

}  // namespace

extern "C" {

memory::MemoryHooks* hooks_table() {
  find_next_calls();
  return &table;
}

void hooks_free(void* block) {
  const memory::HeapMap* heaps = __atomic_load_n(&table.heaps, __ATOMIC_ACQUIRE);
  if (heaps == nullptr || block == nullptr) [[unlikely]] {
    return current(&MemoryCalls::free)(block);
  }
  const memory::Chunk chunk(block);
  if (__builtin_expect(chunk.is_small() && heaps->is_far_from_regions(chunk.block()), 1)) {
    return table.next.free(block);
  }
  return current(&MemoryCalls::free)(block);
}

void* hooks_realloc(void* memory, size_t size) {
  return current(&MemoryCalls::realloc)(memory, size);
}

int hooks_malloc_trim(size_t pad) { return current(&MemoryCalls::malloc_trim)(pad); }

void* hooks_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  return current(&MemoryCalls::mmap)(address, size, protection, flags, fd, offset);
}

int hooks_munmap(void* address, size_t size) {
  return current(&MemoryCalls::munmap)(address, size);
}

void* hooks_mremap(void* address, size_t size, size_t new_size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* const wanted = (flags & ~MREMAP_MAYMOVE) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return current(&MemoryCalls::mremap)(address, size, new_size, flags, wanted);
}

int hooks_mprotect(void* address, size_t size, int protection) {
  return current(&MemoryCalls::mprotect)(address, size, protection);
}

int hooks_pkey_mprotect(void* address, size_t size, int protection, int key) {
  return current(&MemoryCalls::pkey_mprotect)(address, size, protection, key);
}

int hooks_brk(void* end) { return current(&MemoryCalls::brk)(end); }

void* hooks_sbrk(intptr_t change) { return current(&MemoryCalls::sbrk)(change); }

void* hooks_shmat(int id, const void* address, int flags) {
  return current(&MemoryCalls::shmat)(id, address, flags);
}

int hooks_shmdt(const void* address) { return current(&MemoryCalls::shmdt)(address); }

int hooks_mlockall(int flags) { return farwire_lock_all_memory(flags); }

}  // extern "C"

FARWIRE_EXPORT_AS(hooks_table, farwire_memory_hooks);
FARWIRE_EXPORT_AS(hooks_free, free);
FARWIRE_EXPORT_AS(hooks_realloc, realloc);
FARWIRE_EXPORT_AS(hooks_malloc_trim, malloc_trim);
FARWIRE_EXPORT_AS(hooks_mmap, mmap);
FARWIRE_EXPORT_AS(hooks_mmap, mmap64);
FARWIRE_EXPORT_AS(hooks_munmap, munmap);
FARWIRE_EXPORT_AS(hooks_mremap, mremap);
FARWIRE_EXPORT_AS(hooks_mprotect, mprotect);
FARWIRE_EXPORT_AS(hooks_pkey_mprotect, pkey_mprotect);
FARWIRE_EXPORT_AS(hooks_brk, brk);
FARWIRE_EXPORT_AS(hooks_sbrk, sbrk);
FARWIRE_EXPORT_AS(hooks_shmat, shmat);
FARWIRE_EXPORT_AS(hooks_shmdt, shmdt);
FARWIRE_EXPORT_AS(hooks_mlockall, mlockall);

}  // namespace farwire::hooks
