// Under --memlock, the limit on locked memory is the one that the user has named.

#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <optional>

#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"
#include "settings/settings.hpp"

namespace farwire::discovery {
namespace {

// Once the program has set them.
constinit std::atomic<bool> is_changed{false};
constinit std::atomic<rlim_t> soft_limit{0}, hard_limit{0};

std::optional<rlimit> pretended_limit() noexcept try {
  if (is_changed) return rlimit{soft_limit, hard_limit};
  const auto settings = Settings::from_environment();
  if (!settings || !settings->memlock) return std::nullopt;
  return rlimit{*settings->memlock, *settings->memlock};
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

// Not through the next definition, since a sanitizer asks before its runtime is ready.
int ask_kernel(pid_t pid, int resource, const rlimit* wanted, rlimit* before) {
  return static_cast<int>(syscall(SYS_prlimit64, pid, resource, wanted, before));
}

}  // namespace

extern "C" {

int discovery_prlimit(pid_t pid, __rlimit_resource resource, const rlimit* wanted, rlimit* before) {
  if (resource != RLIMIT_MEMLOCK) return ask_kernel(pid, resource, wanted, before);
  const auto limit = pid == 0 || pid == getpid() ? pretended_limit() : std::nullopt;
  if (!limit) return ask_kernel(pid, resource, wanted, before);
  if (wanted != nullptr) {
    if (wanted->rlim_cur > wanted->rlim_max) return refuse(EINVAL);
    if (wanted->rlim_max > limit->rlim_max) return refuse(EPERM);
    soft_limit = wanted->rlim_cur;
    hard_limit = wanted->rlim_max;
    is_changed = true;
  }
  if (before != nullptr) *before = *limit;
  return 0;
}

int discovery_getrlimit(__rlimit_resource resource, rlimit* limit) {
  return discovery_prlimit(0, resource, nullptr, limit);
}

int discovery_setrlimit(__rlimit_resource resource, const rlimit* limit) {
  return discovery_prlimit(0, resource, limit, nullptr);
}

}  // extern "C"

FARWIRE_EXPORT(prlimit, prlimit);
FARWIRE_EXPORT(prlimit, prlimit64);
FARWIRE_EXPORT(getrlimit, getrlimit);
FARWIRE_EXPORT(getrlimit, getrlimit64);
FARWIRE_EXPORT(setrlimit, setrlimit);
FARWIRE_EXPORT(setrlimit, setrlimit64);

}  // namespace farwire::discovery
