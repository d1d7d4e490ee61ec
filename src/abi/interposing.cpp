#include "abi/interposing.hpp"

#include <dlfcn.h>

#include <cerrno>

namespace farwire::abi {

// Each library has its own copy, since RTLD_NEXT goes by the caller.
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

}  // namespace farwire::abi
