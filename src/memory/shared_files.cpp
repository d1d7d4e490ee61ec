#include "memory/shared_files.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <optional>

#include "util/old_headers.hpp"

namespace farwire::memory {
namespace {

using host::MemoryArea;

bool is_file_of(int fd, const MemoryArea& area) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == area.inode &&
         status.st_dev == area.device;
}

bool is_sealed(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
}

// Huge pages cannot be mapped from an offset that is aligned to small ones.
bool can_map(int fd) {
  struct statfs system {};
  return (fcntl(fd, F_GETFL) & O_ACCMODE) != O_WRONLY && fstatfs(fd, &system) == 0 &&
         system.f_type != HUGETLBFS_MAGIC;
}

bool can_map_for_writing(int fd) {
  return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
         (fcntl(fd, F_GET_SEALS) & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) == 0;
}

// One of the program's descriptors of the area's file, a writable one if there is a choice. A
// server can have a million, so this looks only where a memfd is likely to be: among the first, if
// it was made at the start, or else just below the lowest free number.
std::optional<int> search_descriptors(const MemoryArea& area) {
  constexpr int span = 256;
  const int lowest_free = Descriptor(eventfd(0, EFD_CLOEXEC)).get();
  std::optional<int> found;
  for (int step = 0; step < 2 * span; ++step) {
    const int fd = step < span ? step : lowest_free - 1 - (step - span);
    if (step >= span && fd < span) break;
    if (!is_file_of(fd, area) || !is_sealed(fd)) continue;
    if (can_map_for_writing(fd)) return fd;
    found = fd;
  }
  return found;
}

}  // namespace

// F_OFD_GETLK reports only one lock, so another process's may hide ours.
bool may_be_locked(int fd) {
  flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

host::AddressRange SharedFiles::File::backed_part(const MemoryArea& area) const {
  struct stat status {};
  if (fstat(descriptor.get(), &status) != 0) return {};
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size <= area.offset) return {};
  const size_t length = std::min(size - area.offset, area.range.size());
  return host::pages_touching({area.range.begin, area.range.begin + length});
}

std::shared_ptr<const SharedFiles::File> SharedFiles::find(const MemoryArea& area) {
  const std::pair key(area.device, area.inode);
  if (const auto known = files_.find(key); known != files_.end()) return known->second;

  if (!area.name.starts_with("/memfd:")) return nullptr;  // No other file can be sealed.

  close_unused();
  const auto original = files_.size() < max_files ? search_descriptors(area) : std::nullopt;
  if (!original) return nullptr;

  // Allocate first: unwinding must not close the duplicate.
  auto file = std::make_shared<File>();
  const auto entry = files_.emplace(key, file).first;
  file->descriptor = Descriptor(fcntl(*original, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!is_file_of(file->descriptor.get(), area)) {
    files_.erase(entry);
    return nullptr;
  }
  file->is_mappable = can_map(file->descriptor.get());
  file->is_writable = can_map_for_writing(file->descriptor.get());
  return file;
}

void SharedFiles::close_unused() noexcept {
  std::erase_if(files_, [](const auto& entry) {
    return entry.second.use_count() == 1 && !may_be_locked(entry.second->descriptor.get());
  });
}

}  // namespace farwire::memory
