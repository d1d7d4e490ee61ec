#pragma once

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/error.hpp"

namespace farwire::host {

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  size_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool overlaps(AddressRange other) const { return !within(other).empty(); }
  // The part that lies inside `bounds`.
  AddressRange within(AddressRange bounds) const {
    const uintptr_t first = std::max(begin, bounds.begin);
    return {first, std::max(first, std::min(end, bounds.end))};
  }
  bool operator==(const AddressRange&) const = default;
};

inline constexpr AddressRange all_addresses{0, UINTPTR_MAX};

AddressRange pages_touching(AddressRange range);
AddressRange pages_inside(AddressRange range);

// One line of /proc/self/maps.
struct MemoryArea {
  AddressRange range;
  bool readable;
  bool writable;
  bool executable;
  bool shared;
  uint64_t offset;
  dev_t device;
  ino_t inode;
  std::string name;
};

// Checks that all of `range` is mapped and readable, and writable too if asked; else EFAULT.
// Returns the areas that overlap it, whole and in order. Where /proc is not mounted it checks what
// it can and returns none. It touches no page.
Result<std::vector<MemoryArea>> examine_memory(AddressRange range, bool for_writing);

// Whether every page that `range` touches is mapped, with any protection. It needs no /proc.
bool is_mapped(AddressRange range);

// Unlike /proc/self/maps, this still lists the areas once the main thread has exited.
inline constexpr const char* memory_map_path = "/proc/thread-self/maps";

// Lists the areas that overlap a range, whole and in order, from a descriptor of memory_map_path.
// It stores to nothing but itself and errno, so it can run while the heap must not change.
class AreaReader {
 public:
  AreaReader(int map, AddressRange range) : map_(map), rest_(range) {}

  // Nothing at the end of the list or after an error. The area's name is left empty.
  std::optional<MemoryArea> next();
  // Of the area that next() returned last. A very long name is cut short.
  std::string_view name() const { return name_; }
  int error() const { return error_; }

 private:
  std::optional<MemoryArea> query();
  std::optional<MemoryArea> parse();
  std::optional<std::string_view> next_line();

  int map_;
  AddressRange rest_;
  int error_ = 0;
  bool can_query_ = true;
  bool in_long_line_ = false;
  off_t position_ = 0;
  std::string_view name_;
  std::string_view unread_;
  std::array<char, 4096> buffer_;
};

// All that an AreaReader lists, with names.
Result<std::vector<MemoryArea>> read_areas(int map, AddressRange range);

}  // namespace farwire::host
