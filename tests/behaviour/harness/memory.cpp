#include "harness/memory.hpp"

#include <fcntl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "harness/check.hpp"
#include "harness/device.hpp"

namespace behaviour {
namespace {

// A prime, so that data misplaced by whole pages or packets never matches.
constexpr size_t period = 16381;
using Cycle = std::array<std::byte, period>;

constexpr Cycle zeros{};
constexpr Cycle noise = [] {
  Cycle cycle{};
  uint32_t state = 1;
  for (auto& byte : cycle) {
    state = state * 1664525 + 1013904223;
    byte = static_cast<std::byte>(1 + (state >> 16) % 255);
  }
  return cycle;
}();

size_t phase_of(size_t seed, size_t skip) { return (seed * 7919 + skip) % period; }

testing::AssertionResult repeats(Bytes bytes, const Cycle& cycle, size_t phase) {
  for (size_t done = 0; done < bytes.size(); phase = 0) {
    const Bytes piece = bytes.subspan(done, std::min(bytes.size() - done, period - phase));
    if (std::memcmp(piece.data(), &cycle[phase], piece.size()) != 0) {
      const auto wrong = std::mismatch(piece.begin(), piece.end(), &cycle[phase]).first;
      return testing::AssertionFailure()
             << "byte " << done + (wrong - piece.begin()) << " of " << bytes.size() << " is wrong";
    }
    done += piece.size();
  }
  return testing::AssertionSuccess();
}

int open_temporary() {
  std::string path = testing::TempDir() + "behaviour-XXXXXX";
  const int fd = mkstemp(path.data());
  unlink(path.c_str());
  return fd;
}

std::atomic_ref<uint64_t> word(Bytes bytes) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(bytes.data()));
}

}  // namespace

Pages::Pages(size_t size, int flags, int fd, size_t offset) {
  if (size == 0) return;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  check(start == MAP_FAILED ? -1 : 0);
  bytes_ = {static_cast<std::byte*>(start), size};
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

File::File(Kind kind, size_t size)
    : fd_(kind == Kind::temporary ? open_temporary()
                                  : memfd_create("behaviour", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  check(ftruncate(fd_, static_cast<off_t>(size)));
  if (kind == Kind::sealed_memfd) check(fcntl(fd_, F_ADD_SEALS, F_SEAL_SHRINK));
}

File::~File() { close(fd_); }

std::string File::text() const {
  std::string text(page, '\0');
  text.resize(std::max<ssize_t>(pread(fd_, text.data(), text.size(), 0), 0));
  return text;
}

Bytes attach_segment(size_t size) {
  const int id = shmget(IPC_PRIVATE, size, 0600);
  check(error_of(id));
  void* start = shmat(id, nullptr, 0);
  check(shmctl(id, IPC_RMID, nullptr));
  check(start == MAP_FAILED ? -1 : 0);
  return {static_cast<std::byte*>(start), size};
}

bool map_unseen(Bytes pages) {
  constexpr long access = PROT_READ | PROT_WRITE;
  constexpr long flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  // ThreadSanitizer must forget who used the old pages.
  if (thread_sanitizer) return mmap(pages.data(), pages.size(), access, flags, -1, 0) != MAP_FAILED;
  return syscall(SYS_mmap, pages.data(), pages.size(), access, flags, -1L, 0L) != -1;
}

void fill(Bytes bytes, size_t seed, size_t skip) {
  for (size_t phase = phase_of(seed, skip); !bytes.empty(); phase = 0) {
    const size_t size = std::min(bytes.size(), period - phase);
    std::memcpy(bytes.data(), &noise[phase], size);
    bytes = bytes.subspan(size);
  }
}

testing::AssertionResult holds(Bytes bytes, size_t seed, size_t skip) {
  return repeats(bytes, noise, phase_of(seed, skip));
}

testing::AssertionResult is_zero(Bytes bytes) { return repeats(bytes, zeros, 0); }

uint64_t load_word(Bytes bytes) { return word(bytes).load(); }

void store_word(Bytes bytes, uint64_t value) { word(bytes).store(value); }

std::byte load_last_byte(Bytes bytes) { return std::atomic_ref(bytes.back()).load(); }

}  // namespace behaviour
