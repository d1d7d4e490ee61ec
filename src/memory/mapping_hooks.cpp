// What stands in for the calls that change mappings. None holds a lock across the next definition,
// where UCX or libfabric may run hooks of their own.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "memory/hooks.hpp"
#include "memory/watch.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;

// Atomic, since ThreadSanitizer cannot see that the table of hooks orders it already.
constinit std::atomic<const MemoryCalls*> next_mapping{nullptr};

AddressRange pages_at(const void* address, size_t size) {
  return host::pages_touching({as_address(address), as_address(address) + size});
}

// The kernel gives out only free addresses, so a region that lies there lost its pages unseen.
void note_new_pages(AddressRange pages) { MappingChange(pages).lose(lost_unseen); }

void* watched_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  const AddressRange replaced = (flags & MAP_FIXED) != 0 ? pages_at(address, size) : AddressRange{};
  const MappingChange change(replaced);
  void* const mapped = next_mapping.load()->mmap(address, size, protection, flags, fd, offset);
  if (mapped == MAP_FAILED) {
    // It may have unmapped the range before it failed.
    const KeptErrno kept;
    if (!replaced.empty() && !host::is_mapped(replaced)) change.make_fragile();
  } else if (replaced.empty()) {
    note_new_pages(pages_at(mapped, size));
  } else {
    change.lose("replaced by mmap");
  }
  return mapped;
}

int watched_munmap(void* address, size_t size) {
  const MappingChange change(pages_at(address, size));
  const int result = next_mapping.load()->munmap(address, size);
  if (result == 0) change.lose("unmapped by munmap");
  return result;
}

void* watched_mremap(void* address, size_t size, size_t new_size, int flags, void* wanted) {
  const AddressRange before = pages_at(address, size);
  const AddressRange kept = pages_at(address, std::min(size, new_size));
  const AddressRange cut_off{kept.end, before.end};
  const bool is_fixed = (flags & MREMAP_FIXED) != 0;
  const MappingChange source((flags & MREMAP_MAYMOVE) != 0 ? before : cut_off);
  const MappingChange target(is_fixed ? pages_at(wanted, new_size) : AddressRange{});
  void* const mapped = next_mapping.load()->mremap(address, size, new_size, flags, wanted);
  if (mapped == MAP_FAILED) {
    target.make_fragile();  // It may have been unmapped first.
  } else if (mapped == address) {
    source.lose(cut_off, "cut off by mremap");
    note_new_pages({before.end, pages_at(address, new_size).end});
  } else {
    source.lose("moved away by mremap");
    is_fixed ? target.lose("replaced by mremap") : note_new_pages(pages_at(mapped, new_size));
  }
  return mapped;
}

// The pages stay, and work again if their protection is restored.
template <class Call>
int change_protection(void* address, size_t size, bool allows_all, Call call) {
  const MappingChange change(allows_all ? AddressRange{} : pages_at(address, size));
  change.make_fragile();
  return call();
}

bool is_read_write(int protection) { return (~protection & (PROT_READ | PROT_WRITE)) == 0; }

int watched_mprotect(void* address, size_t size, int protection) {
  return change_protection(address, size, is_read_write(protection), [&] {
    return next_mapping.load()->mprotect(address, size, protection);
  });
}

// Each thread has rights of its own for a protection key.
int watched_pkey_mprotect(void* address, size_t size, int protection, int key) {
  return change_protection(address, size, is_read_write(protection) && key <= 0, [&] {
    return next_mapping.load()->pkey_mprotect(address, size, protection, key);
  });
}

template <class Call>
auto move_break(uintptr_t end, Call call) {
  const uintptr_t mask = page_size() - 1;
  const MappingChange change({(end + mask) & ~mask, (program_break() + mask) & ~mask});
  const auto result = call();
  if (program_break() == end) change.lose("given back by brk");
  return result;
}

int watched_brk(void* end) {
  return move_break(as_address(end), [&] { return next_mapping.load()->brk(end); });
}

void* watched_sbrk(intptr_t change) {
  if (change >= 0) return next_mapping.load()->sbrk(change);
  return move_break(program_break() + change, [&] { return next_mapping.load()->sbrk(change); });
}

void* watched_shmat(int id, const void* address, int flags) {
  shmid_ds status{};
  shmctl(id, IPC_STAT, &status);
  const uintptr_t start = as_address(address) - as_address(address) % SHMLBA;
  const bool replaces = (flags & SHM_REMAP) != 0;
  const MappingChange change(pages_at(as_pointer(start), replaces ? status.shm_segsz : 0));
  void* const attached = next_mapping.load()->shmat(id, address, flags);
  if (attached == MAP_FAILED) return attached;
  replaces ? change.lose("replaced by shmat")
           : note_new_pages(pages_at(attached, status.shm_segsz));
  return attached;
}

// The first run of what remains of the segment that was attached at `start`, from `from` on.
AddressRange next_attached_part(int map, uintptr_t start, uintptr_t from) {
  host::AreaReader reader(map, {from, UINTPTR_MAX});
  while (const auto area = reader.next()) {
    if (reader.name().starts_with("/SYSV") && area->range.begin - area->offset == start) {
      return area->range;
    }
  }
  return {};
}

// The call names only the start, and takes each part that has not been unmapped or replaced.
int watched_shmdt(const void* address) {
  const uintptr_t start = as_address(address);
  const long map = syscall(SYS_openat, AT_FDCWD, host::memory_map_path, O_RDONLY | O_CLOEXEC);
  if (map < 0) {
    MappingChange({start, UINTPTR_MAX}).make_fragile();
    return next_mapping.load()->shmdt(address);
  }
  for (uintptr_t from = start;;) {
    const AddressRange part = next_attached_part(static_cast<int>(map), start, from);
    if (part.empty()) break;
    // With a part in place, the call cannot fail.
    MappingChange(part).lose("detached by shmdt");
    from = part.end;
  }
  syscall(SYS_close, map);
  return next_mapping.load()->shmdt(address);
}

}  // namespace

void install_mapping_hooks() {
  if (farwire_memory_hooks == nullptr) return;
  auto& [current, next, heaps] = *farwire_memory_hooks();
  next_mapping = &next;
  redirect(current.mmap, watched_mmap);
  redirect(current.munmap, watched_munmap);
  redirect(current.mremap, watched_mremap);
  redirect(current.mprotect, watched_mprotect);
  redirect(current.pkey_mprotect, watched_pkey_mprotect);
  redirect(current.brk, watched_brk);
  redirect(current.sbrk, watched_sbrk);
  redirect(current.shmat, watched_shmat);
  redirect(current.shmdt, watched_shmdt);
}

}  // namespace farwire::memory
