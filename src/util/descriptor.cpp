#include "util/descriptor.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "util/cancellation.hpp"

namespace farwire {
namespace {

// One bit for each descriptor up to the kernel's default ceiling, fs.nr_open.
constexpr int tracked_limit = 1 << 20;
std::array<std::atomic<uint64_t>, tracked_limit / 64> owned;

void track(int fd, bool is_owned) {
  if (fd < 0 || fd >= tracked_limit) return;
  const uint64_t bit = uint64_t{1} << (fd % 64);
  if (is_owned) {
    owned[fd / 64] |= bit;
  } else {
    owned[fd / 64] &= ~bit;
  }
}

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) { track(fd_, true); }

Descriptor::~Descriptor() {
  if (fd_ < 0) return;
  const int saved = errno;
  const NoCancellation no_cancellation;
  track(fd_, false);
  close(fd_);
  errno = saved;
}

Result<Descriptor> Descriptor::from(int fd, std::string_view action) {
  if (fd < 0) return fail_errno(action);
  return Descriptor(fd);
}

void Descriptor::keep_across_fork() const { track(fd_, false); }

int Descriptor::first_hidden(unsigned first, unsigned last) {
  last = std::min<unsigned>(last, tracked_limit - 1);
  for (unsigned fd = first; fd <= last; fd = (fd | 63) + 1) {
    if (const uint64_t bits = owned[fd / 64] >> fd % 64; bits != 0) {
      fd += std::countr_zero(bits);
      return fd <= last ? static_cast<int>(fd) : -1;
    }
  }
  return -1;
}

void Descriptor::close_all_after_fork() {
  for (size_t word = 0; word < owned.size(); ++word) {
    if (owned[word] == 0) continue;
    for (uint64_t bits = owned[word].exchange(0); bits != 0; bits &= bits - 1) {
      close(static_cast<int>(word) * 64 + std::countr_zero(bits));
    }
  }
}

}  // namespace farwire
