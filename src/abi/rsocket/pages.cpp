#include "abi/rsocket/pages.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "util/mapping.hpp"

namespace farwire::rsocket {
namespace {

// All sockets share one sparse file, since a peer maps only a few files of a process. No part of it
// is used twice, so a peer's late access meets nothing of another connection's.
void* map_part_of_file(size_t size) {
  constexpr uint64_t file_size = uint64_t{1} << 60;
  static std::mutex lock;
  static pid_t owner = 0;
  static Descriptor* file = nullptr;  // Never destroyed, since a child must not close it twice.
  static uint64_t used = 0;
  const std::lock_guard held(lock);
  if (std::exchange(owner, getpid()) != getpid()) {
    Descriptor made(memfd_create("farwire-rsockets", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const bool is_ready = made && set_file_size(made, file_size) &&
                          fcntl(made.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0;
    file = is_ready ? new Descriptor(std::move(made)) : nullptr;
  }
  const auto offset = static_cast<off_t>(std::exchange(used, used + size));
  return file == nullptr
             ? MAP_FAILED
             : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), offset);
}

}  // namespace

Result<Pages> Pages::create(size_t size) {
  const auto page = static_cast<size_t>(getpagesize());
  size = (size + page - 1) / page * page;
  void* start = map_part_of_file(size);
  if (start == MAP_FAILED) {
    start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  if (start == MAP_FAILED) return fail_errno("cannot allocate the socket's buffers");
  return Pages({static_cast<std::byte*>(start), size});
}

Pages::~Pages() {
  if (bytes_.empty()) return;
  madvise(bytes_.data(), bytes_.size(), MADV_REMOVE);
  munmap(bytes_.data(), bytes_.size());
}

}  // namespace farwire::rsocket
