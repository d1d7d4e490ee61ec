#include "memory/kernel_copy.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "host/cross_memory.hpp"
#include "memory/access_guard.hpp"
#include "util/bytes.hpp"
#include "util/mutex.hpp"

namespace farwire::memory {
namespace {

enum class Way : uint8_t { unknown, cross_memory, through_file };

struct Copier {
  std::atomic<Way> way{Way::unknown};
  Mutex file_lock;
  Descriptor* file = nullptr;  // It lasts as long as the process.
};
constinit Copier copier;

// Where process_vm_readv is forbidden, a write to a memfd and a read back do the same.
bool copy_through_file(std::byte* to, const std::byte* from, size_t size) {
  constexpr size_t piece_size = size_t{64} << 10;
  const Lock lock(copier.file_lock);
  if (copier.file == nullptr) {
    auto file = create_memory_file("farwire-copy", piece_size);
    if (!file) return false;
    copier.file = new Descriptor(std::move(*file));
  }
  for (size_t done = 0; done < size; done += piece_size) {
    const auto piece = static_cast<long>(std::min(size - done, piece_size));
    if (syscall(SYS_pwrite64, copier.file->get(), from + done, piece, 0L) != piece ||
        syscall(SYS_pread64, copier.file->get(), to + done, piece, 0L) != piece) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool copy_by_kernel(std::byte* to, const std::byte* from, size_t size) {
  if (size == 0) return true;
  if (copier.way == Way::unknown) {
    copier.way = host::check_cross_memory_calls() ? Way::cross_memory : Way::through_file;
  }
  const size_t body = size - closing_bytes(as_address(to), size);
  if (copier.way == Way::cross_memory) {
    // The kernel finishes one vector before it starts on the next, which puts the last byte last.
    const std::array<iovec, 2> destination{{{to, body}, {to + body, size - body}}};
    const iovec source{const_cast<std::byte*>(from), size};
    // The process id names no memory once the main thread has exited.
    const long copied = syscall(SYS_process_vm_readv, AccessGuard::thread_id(), destination.data(),
                                destination.size(), &source, 1UL, 0UL);
    if (copied >= 0 || errno == EFAULT) return copied == static_cast<long>(size);
    copier.way = Way::through_file;  // A filter has come since.
  }
  return copy_through_file(to, from, body) &&
         copy_through_file(to + body, from + body, size - body);
}

bool is_writable(std::byte* word) {
  uint32_t unwatched = 0;
  const long add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
  return syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0L, 0L, word, add_nothing) >= 0;
}

void reset_kernel_copy_after_fork() {
  // The child has closed the descriptor with all of its parent's others.
  ::operator delete(copier.file);
  std::construct_at(&copier);
}

}  // namespace farwire::memory
