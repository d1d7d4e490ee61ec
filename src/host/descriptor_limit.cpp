#include "host/descriptor_limit.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <algorithm>
#include <atomic>

namespace farwire::host {

Descriptor out_of_the_way(Descriptor descriptor) {
  static std::atomic<rlim_t> programs_limit{0};  // Once we have raised it.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t usable = programs_limit != 0 ? programs_limit.load() : limit.rlim_cur;
  const rlim_t selectable = std::min<rlim_t>(usable, FD_SETSIZE);
  if (static_cast<rlim_t>(descriptor.get()) < selectable / 2) return descriptor;

  const auto duplicate = [&] {
    return Descriptor(
        fcntl(descriptor.get(), F_DUPFD_CLOEXEC, std::max(programs_limit.load(), selectable)));
  };
  if (Descriptor moved = duplicate()) return moved;
  limit.rlim_cur = std::min(2 * limit.rlim_cur, limit.rlim_max);
  if (limit.rlim_cur <= usable || setrlimit(RLIMIT_NOFILE, &limit) != 0) return descriptor;
  programs_limit = usable;
  Descriptor moved = duplicate();
  return moved ? std::move(moved) : std::move(descriptor);
}

}  // namespace farwire::host
