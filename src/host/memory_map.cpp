#include "host/memory_map.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "util/descriptor.hpp"
#include "util/mapping.hpp"
#include "util/valgrind.hpp"

// System calls are raw here because libc's open, pread and msync are cancellation points.

namespace farwire::host {
namespace {

// The argument of the PROCMAP_QUERY ioctl, which came with Linux 6.11.
struct AreaQuery {
  static constexpr uint64_t readable = 0x01;
  static constexpr uint64_t writable = 0x02;
  static constexpr uint64_t executable = 0x04;
  static constexpr uint64_t shared = 0x08;
  static constexpr uint64_t covering_or_next = 0x10;

  uint64_t size = sizeof(AreaQuery);
  uint64_t search = covering_or_next;
  uint64_t address = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t flags = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint32_t name_size = 0;  // With the terminator.
  uint32_t build_id_size = 0;
  uint64_t name_address = 0;
  uint64_t build_id_address = 0;
};
static_assert(sizeof(AreaQuery) == 104);
constexpr unsigned long procmap_query = _IOWR('f', 17, AreaQuery);

// Takes a number, and the separator after it, off the front of `text`.
template <class Number>
bool take_number(std::string_view& text, int base, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  text.remove_prefix(std::min<size_t>(end - text.begin() + 1, text.size()));
  return error == std::errc();
}

// Reads "begin-end rwxp offset major:minor inode", and leaves the name in `line`: proc(5).
std::optional<MemoryArea> take_area(std::string_view& line) {
  constexpr size_t rights_width = 5;
  MemoryArea area{};
  if (!take_number(line, 16, area.range.begin) || !take_number(line, 16, area.range.end) ||
      line.size() < rights_width) {
    return std::nullopt;
  }
  area.readable = line[0] == 'r';
  area.writable = line[1] == 'w';
  area.executable = line[2] == 'x';
  area.shared = line[3] == 's';
  line.remove_prefix(rights_width);
  unsigned device_major = 0;
  unsigned device_minor = 0;
  if (!take_number(line, 16, area.offset) || !take_number(line, 16, device_major) ||
      !take_number(line, 16, device_minor) || !take_number(line, 10, area.inode)) {
    return std::nullopt;
  }
  area.device = makedev(device_major, device_minor);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  return area;
}

Result<> check_access(AddressRange range, const std::vector<MemoryArea>& areas, bool for_writing) {
  uintptr_t checked = range.begin;
  for (const MemoryArea& area : areas) {
    if (area.range.begin > checked) break;
    if (!area.readable) return fail(EFAULT, "the memory at {:#x} is not readable", checked);
    if (for_writing && !area.writable) {
      return fail(EFAULT, "the memory at {:#x} is read-only", checked);
    }
    checked = area.range.end;
  }
  if (checked < range.end) return fail(EFAULT, "no memory is mapped at {:#x}", checked);
  return {};
}

}  // namespace

AddressRange pages_touching(AddressRange range) {
  if (range.empty()) return {};
  const uintptr_t mask = page_size() - 1;
  return {range.begin & ~mask, (range.end + mask) & ~mask};
}

AddressRange pages_inside(AddressRange range) {
  const uintptr_t mask = page_size() - 1;
  const AddressRange pages{(range.begin + mask) & ~mask, range.end & ~mask};
  return pages.empty() ? AddressRange{} : pages;
}

bool is_mapped(AddressRange range) {
  const AddressRange pages = pages_touching(range);
  const UnseenByValgrind unseen;
  return syscall(SYS_msync, pages.begin, pages.size(), MS_ASYNC) == 0 || errno != ENOMEM;
}

std::optional<MemoryArea> AreaReader::next() {
  if (rest_.empty()) return std::nullopt;
  std::optional<MemoryArea> area;
  if (can_query_) area = query();
  if (!can_query_) area = parse();
  if (!area || area->range.begin >= rest_.end) {
    rest_ = {};
    return std::nullopt;
  }
  rest_.begin = area->range.end;
  return area;
}

std::optional<MemoryArea> AreaReader::query() {
  AreaQuery found{.address = rest_.begin,
                  .name_size = static_cast<uint32_t>(buffer_.size()),
                  .name_address = reinterpret_cast<uintptr_t>(buffer_.data())};
  if (syscall(SYS_ioctl, map_, procmap_query, &found) != 0) {
    // ENOENT ends the list. An older kernel, a seccomp filter or a long name leave us the text.
    can_query_ = errno == ENOENT;
    return std::nullopt;
  }
  name_ = {buffer_.data(), found.name_size == 0 ? 0 : found.name_size - 1};
  return MemoryArea{.range = {found.begin, found.end},
                    .readable = (found.flags & AreaQuery::readable) != 0,
                    .writable = (found.flags & AreaQuery::writable) != 0,
                    .executable = (found.flags & AreaQuery::executable) != 0,
                    .shared = (found.flags & AreaQuery::shared) != 0,
                    .offset = found.offset,
                    .device = makedev(found.device_major, found.device_minor),
                    .inode = found.inode};
}

std::optional<MemoryArea> AreaReader::parse() {
  while (auto line = next_line()) {
    auto area = take_area(*line);
    if (!area) {
      error_ = EPROTO;
      break;
    }
    name_ = *line;
    // The text lists the vsyscall page, which lies in the kernel's half and is not memory.
    if (area->range.end > rest_.begin && name_ != "[vsyscall]") return area;
  }
  return std::nullopt;
}

std::optional<std::string_view> AreaReader::next_line() {
  for (;;) {
    const size_t length = unread_.find('\n');
    const bool whole = length != std::string_view::npos;
    if (whole || unread_.size() == buffer_.size()) {
      const std::string_view line = unread_.substr(0, length);
      unread_.remove_prefix(whole ? length + 1 : line.size());
      if (!std::exchange(in_long_line_, !whole)) return line;
      continue;
    }
    const size_t kept = unread_.size();
    if (kept != 0) std::memmove(buffer_.data(), unread_.data(), kept);
    const long count = syscall(SYS_pread64, map_, &buffer_[kept], buffer_.size() - kept, position_);
    if (count < 0) error_ = errno;
    if (count <= 0) return std::nullopt;
    position_ += count;
    unread_ = {buffer_.data(), kept + count};
  }
}

Result<std::vector<MemoryArea>> read_areas(int map, AddressRange range) {
  std::vector<MemoryArea> areas;
  AreaReader reader(map, range);
  while (auto area = reader.next()) {
    area->name = reader.name();
    areas.push_back(std::move(*area));
  }
  if (reader.error() == 0) return areas;
  errno = reader.error();
  return fail_errno("cannot read the memory map");
}

Result<std::vector<MemoryArea>> examine_memory(AddressRange range, bool for_writing) {
  if (range.begin == range.end) return {};
  if (range.end < range.begin || pages_touching(range).empty()) {
    return fail(EFAULT, "the range at {:#x} runs off the end of memory", range.begin);
  }
  // A descriptor kept from call to call would describe the parent in the child of a fork.
  const Descriptor map(
      static_cast<int>(syscall(SYS_openat, AT_FDCWD, memory_map_path, O_RDONLY | O_CLOEXEC)));
  if (!map) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
      return fail_errno("cannot open the memory map");
    }
    if (is_mapped(range)) return {};
    return fail(EFAULT, "part of {:#x} to {:#x} is not mapped", range.begin, range.end);
  }
  auto areas = read_areas(map.get(), range);
  if (!areas) return areas;
  if (auto access = check_access(range, *areas, for_writing); !access) return pass_on(access);
  return areas;
}

}  // namespace farwire::host
