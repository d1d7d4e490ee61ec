#include "memory/locking.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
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
bool is_left_out(std::string_view name) {
  return name == "[vsyscall]" || name.ends_with(host::CounterFile::kept_suffix) ||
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

bool is_within_limit(int map) {
  rlimit limit{};
  syscall(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr,
          &limit);  // The real one, whatever --memlock says.
  uint64_t bytes = 0;
  host::AreaReader reader(map, host::all_addresses);
  while (const auto area = reader.next())
    bytes += is_left_out(reader.name()) ? 0 : area->range.size();
  return bytes <= limit.rlim_cur || may_lock_without_limit();
}

}  // namespace

bool may_lock_without_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
}

int lock_programs_memory(int flags) noexcept {
  const NoCancellation no_cancellation;
  const Descriptor map(open(host::memory_map_path, O_RDONLY | O_CLOEXEC));
  const bool is_valid = (flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) == 0;
  // The kernel refuses most of these itself, and then changes nothing.
  if ((flags & MCL_CURRENT) == 0 || !is_valid || !map || !is_within_limit(map.get()))
    return lock_all(flags);

  // First, so that no mapping of another thread falls between the two steps.
  if ((flags & MCL_FUTURE) != 0 && lock_all(flags & ~MCL_CURRENT) != 0) return -1;
  host::AreaReader reader(map.get(), host::all_addresses);
  while (const auto area = reader.next()) {
    if (!is_left_out(reader.name()) && !lock_area(*area, (flags & MCL_ONFAULT) == 0)) return -1;
  }
  return 0;
}

}  // namespace farwire::memory
