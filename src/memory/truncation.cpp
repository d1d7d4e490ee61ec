#include "memory/truncation.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <optional>

#include "util/cancellation.hpp"
#include "util/descriptor.hpp"

namespace farwire::memory {
namespace {

std::optional<uint64_t> size_if_file_of(const host::MemoryArea& area, int folder,
                                        const char* name) {
  struct stat status {};
  const bool is_it = fstatat(folder, name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
                     status.st_ino == area.inode && status.st_dev == area.device;
  return is_it ? std::optional<uint64_t>(status.st_size) : std::nullopt;
}

std::optional<uint64_t> size_of_file(const host::MemoryArea& area, std::string_view name) {
  alignas(dirent64) std::array<char, PATH_MAX> text{};
  name.copy(text.data(), text.size() - 1);
  if (const auto size = size_if_file_of(area, AT_FDCWD, text.data())) return size;

  const Descriptor folder(open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (long filled = 0;
       (filled = syscall(SYS_getdents64, folder.get(), text.data(), text.size())) > 0;) {
    for (long offset = 0; offset < filled;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&text[offset]);
      if (const auto size = size_if_file_of(area, folder.get(), entry->d_name)) return size;
      offset += entry->d_reclen;
    }
  }
  return std::nullopt;
}

}  // namespace

size_t truncated_tail(host::AddressRange range) {
  const NoCancellation no_cancellation;
  const Descriptor map(open(host::memory_map_path, O_RDONLY | O_CLOEXEC));
  host::AreaReader reader(map.get(), {range.end - 1, range.end});
  const auto area = reader.next();
  if (!area || !area->writable || area->inode == 0) return 0;
  const auto size = size_of_file(*area, reader.name());
  if (!size) return 0;
  const uint64_t backed =
      std::max(host::pages_touching({0, *size}).end, area->offset) - area->offset;
  return range.within({area->range.begin + backed, area->range.end}).size();
}

}  // namespace farwire::memory
