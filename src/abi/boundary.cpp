#include "abi/boundary.hpp"

#include "base/log.hpp"
#include "device/engine.hpp"

namespace farwire::abi {

void report(const char* call, const Error& error) noexcept {
  if (Engine::is_verbose() && !error.cause.empty()) warn("{}: {}", call, error.cause);
  errno = error.code;
}

Failure inherited_failure() {
  return fail(EIO, "the object belongs to the parent process; open the device again after fork");
}

}  // namespace farwire::abi
