#include "memory/pages/remap.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "host/blocked_signals.hpp"
#include "memory/pages/hazards.hpp"
#include "util/mapping.hpp"
#include "util/old_headers.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;

constexpr int read_write = PROT_READ | PROT_WRITE;

// Bits of an entry in /proc/PID/pagemap: proc(5).
constexpr uint64_t page_present = uint64_t{1} << 63;
constexpr uint64_t page_swapped = uint64_t{1} << 62;
constexpr uint64_t page_exclusive = uint64_t{1} << 56;

bool map_over(Placement pages, int protection, int flags, int file) {
  return syscall(SYS_mmap, pages.range.begin, pages.range.size(), long{protection},
                 long{flags | MAP_FIXED}, long{file}, file < 0 ? 0 : pages.offset) != -1;
}

bool populate(AddressRange range) {
  return syscall(SYS_madvise, range.begin, range.size(), MADV_POPULATE_WRITE) == 0;
}

// `call` is SYS_pread64 or SYS_pwrite64.
bool transfer(long call, int file, Placement pages) {
  while (!pages.range.empty()) {
    const long count = syscall(call, file, pages.range.begin, pages.range.size(), pages.offset);
    if (count <= 0) return false;
    pages = pages.part({pages.range.begin + count, pages.range.end});
  }
  return true;
}

[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool is_zero(AddressRange page) {
  for (uintptr_t word = page.begin; word < page.end; word += sizeof(uint64_t)) {
    if (*reinterpret_cast<const volatile uint64_t*>(word) != 0) return false;
  }
  return true;
}

// MADV_POPULATE_WRITE for kernels before 5.14. The write is atomic, so it undoes no other.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] void write_each_page(AddressRange range) {
  for (uintptr_t page = range.begin; page < range.end; page += page_size()) {
    auto* byte = reinterpret_cast<volatile uint8_t*>(page);
    uint8_t seen = *byte;
    while (!__atomic_compare_exchange_n(byte, &seen, seen, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {
    }
  }
}

bool holds_data(uint64_t entry, AddressRange page) {
  if ((entry & page_swapped) != 0) return true;
  if ((entry & page_present) == 0) return false;
  // A page that was only ever read is the kernel's shared page of zeros.
  return (entry & page_exclusive) != 0 || !is_zero(page);
}

bool copy_touched_pages(Placement pages, int file, int pagemap) {
  const size_t page = page_size();
  std::array<uint64_t, 512> entries{};
  AddressRange run{pages.range.begin, pages.range.begin};  // Touched, and not copied yet.
  while (run.end < pages.range.end) {
    const size_t count = std::min(entries.size(), (pages.range.end - run.end) / page);
    const size_t bytes = count * sizeof(uint64_t);
    if (syscall(SYS_pread64, pagemap, entries.data(), bytes, run.end / page * sizeof(uint64_t)) !=
        static_cast<long>(bytes)) {
      return false;
    }
    for (size_t index = 0; index < count; ++index) {
      const AddressRange next{run.end, run.end + page};
      if (!holds_data(entries[index], next)) {
        if (!transfer(SYS_pwrite64, file, pages.part(run))) return false;
        run.begin = next.end;
      }
      run.end = next.end;
    }
  }
  return transfer(SYS_pwrite64, file, pages.part(run));
}

// The first offset from `offset` on at which the file has a page, in memory or in swap.
uint64_t next_data(int file, uint64_t offset) {
  const long found = syscall(SYS_lseek, file, offset, SEEK_DATA);
  if (found >= 0) return found;
  return errno == ENXIO ? UINT64_MAX : offset;
}

// Calls `action` on each run of pages that is not a hole in the file, until it returns false.
template <class Action>
bool for_each_stored_run(Placement pages, int file, Action action) {
  const uint64_t end = pages.offsets().end;
  for (uint64_t next = next_data(file, pages.offset); next < end;) {
    AddressRange run{next, next};
    // SEEK_HOLE would walk all the data beyond `end`, however few pages we ask about.
    while (next == run.end && next < end) {
      run.end += page_size();
      next = next_data(file, run.end);
    }
    if (!action(pages.part_at(run))) return false;
  }
  return true;
}

// The pages read as zeros until they are filled, so nothing else may be running.
bool refill_anonymous(Placement pages, int protection, int file) {
  return map_over(pages, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1) &&
         for_each_stored_run(pages, file, [file](Placement run) {
           populate(run.range);  // Cheaper than a fault for each page.
           return transfer(SYS_pread64, file, run);
         });
}

// The contents are right at every instant: a page is the file's until its first write copies it.
bool copy_on_write(Placement pages, int protection, int file) {
  return map_over(pages, protection, MAP_PRIVATE | MAP_NORESERVE, file) &&
         for_each_stored_run(pages, file, [](Placement run) {
           if (!populate(run.range)) write_each_page(run.range);
           return true;
         });
}

bool is_locked(AddressRange range) {
  return syscall(SYS_msync, range.begin, range.size(), MS_INVALIDATE) != 0 && errno == EBUSY;
}

}  // namespace

bool make_shared(Placement pages, int file, int pagemap) {
  const host::BlockedSignals blocked;
  if (copy_touched_pages(pages, file, pagemap)) {
    // An mmap that fails may have unmapped the range first. The file then has the only copy.
    if (map_over(pages, read_write, MAP_SHARED, file) ||
        (!host::is_mapped(pages.range) && !refill_anonymous(pages, read_write, file) &&
         map_over(pages, read_write, MAP_SHARED, file))) {
      // Programs expect no page faults in memory that they have touched and registered.
      for_each_stored_run(pages, file, [](Placement run) { return populate(run.range); });
      return true;
    }
  }
  punch(file, pages.offsets());
  return false;
}

bool make_private(Placement pages, int protection, int file, Company company) {
  const host::BlockedSignals blocked;
  const bool locked = is_locked(pages.range);
  const bool may_blank = company == Company::alone && !caller_runs_on(pages.range);
  const int working_protection = protection | read_write;
  const bool done = (may_blank && refill_anonymous(pages, working_protection, file)) ||
                    copy_on_write(pages, working_protection, file);
  if (!done) {
    map_over(pages, protection, MAP_SHARED, file);
  } else if (protection != working_protection) {
    syscall(SYS_mprotect, pages.range.begin, pages.range.size(), protection);
  }
  if (locked) syscall(SYS_mlock, pages.range.begin, pages.range.size());
  return done;
}

void punch(int file, AddressRange offsets) {
  // Punching walks the page tables of every mapping in range, even where there is nothing to free.
  offsets.begin = next_data(file, offsets.begin);
  if (offsets.empty()) return;
  syscall(SYS_fallocate, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offsets.begin,
          offsets.size());
}

}  // namespace farwire::memory
