#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace farwire::host {

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  size_t size() const { return end - begin; }
  bool operator==(const AddressRange&) const = default;
};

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

}  // namespace farwire::host
