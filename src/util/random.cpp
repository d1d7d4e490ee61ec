#include "util/random.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <random>

namespace farwire {

uint64_t random_bits() {
  uint64_t bits = 0;
  if (syscall(SYS_getrandom, &bits, sizeof bits, 0) == sizeof bits) return bits;
  std::random_device device;  // A seccomp filter has forbidden getrandom.
  return uint64_t{device()} << 32 | device();
}

}  // namespace farwire
