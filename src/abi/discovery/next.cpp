#include "abi/discovery/next.hpp"

#include <dlfcn.h>

#include <cerrno>

namespace farwire::discovery {
namespace {

// A later look-up could take the loader's lock in a signal handler, or wipe the message that a
// program is about to get from dlerror(). Only earlier constructors have to make one.
[[gnu::constructor]] void look_all_up() {
#define FARWIRE_LOOK_UP(name, ...) next::name.address();
  FARWIRE_NEXT_FUNCTIONS(FARWIRE_LOOK_UP)
  FARWIRE_NEXT_STATS(FARWIRE_LOOK_UP)
#undef FARWIRE_LOOK_UP
}

}  // namespace

void NextSymbol::look_up() {
  const int saved = errno;
  // Before glibc 2.36, dlsym gives the oldest version here, not the default.
  void* found = version_ != nullptr ? dlvsym(RTLD_NEXT, name_, version_) : nullptr;
  if (found == nullptr) found = dlsym(RTLD_NEXT, name_);
  if (found == nullptr) dlerror();  // The message is not for the program.
  address_.store(found, std::memory_order_relaxed);
  is_known_.store(true, std::memory_order_release);
  errno = saved;
}

}  // namespace farwire::discovery
