#include "memory/locking.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/counters.hpp"
#include "host/memory_map.hpp"
#include "util/cancellation.hpp"
#include "util/descriptor.hpp"

namespace farwire::memory {
namespace {

int lock_all(int flags) { return static_cast<int>(syscall(SYS_mlockall, flags)); }

// Moved pages and the C++ API's regions hold the program's own data.
bool is_engines_table(std::string_view name) {
  return name.ends_with(host::CounterFile::kept_suffix) ||
         (name.starts_with("/memfd:farwire-") && !name.starts_with("/memfd:farwire-pages") &&
          !name.starts_with("/memfd:farwire-regions"));
}

// As mlockall does, it passes over pages that cannot be brought in. But the limit gives the same
// error as those, so the locking is a step of its own.
bool lock_area(const host::MemoryArea& area, bool fills) {
  const auto [begin, end] = area.range;
  if (syscall(SYS_mlock2, begin, end - begin, MLOCK_ONFAULT) != 0) {
    const KeptErrno kept;
    return !host::is_mapped(area.range);  // Another thread may have unmapped it.
  }
  if (fills) syscall(SYS_mlock, begin, end - begin);
  return true;
}

}  // namespace

int lock_programs_memory(int flags) noexcept {
  const NoCancellation no_cancellation;
  const Descriptor map(open(host::memory_map_path, O_RDONLY | O_CLOEXEC));
  const bool is_valid = (flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) == 0;
  if ((flags & MCL_CURRENT) == 0 || !is_valid || !map) return lock_all(flags);

  // First, so that no mapping of another thread falls between the two steps.
  if ((flags & MCL_FUTURE) != 0 && lock_all(flags & ~MCL_CURRENT) != 0) return -1;
  host::AreaReader reader(map.get(), host::all_addresses);
  while (const auto area = reader.next()) {
    if (is_engines_table(reader.name()) || reader.name() == "[vsyscall]") continue;
    if (lock_area(*area, (flags & MCL_ONFAULT) == 0)) continue;
    const KeptErrno kept;
    munlockall();
    return -1;
  }
  return 0;
}

}  // namespace farwire::memory
