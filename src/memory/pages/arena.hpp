#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <vector>

#include "host/memory_map.hpp"
#include "memory/pages/coverage.hpp"
#include "memory/pages/remap.hpp"
#include "memory/pages/time_budget.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"
#include "worker/worker.hpp"

namespace farwire::memory {

// The memfd that holds moved pages.
//
// The program may unmap or remap those pages at any time without telling us, so the arena keeps no
// table of addresses. It records which offsets regions use, and asks the kernel where they are.
class Arena {
 public:
  // Each of our mappings can split one of the program's, and vm.max_map_count is 65,530.
  static constexpr size_t max_mappings = 1024;

  // Keeps pages on the arena for as long as it lives.
  struct Hold {
    Placement pages;
    Coverage::Claim claim;
  };

  Arena(Workers workers, Descriptor file, dev_t device, ino_t inode)
      : workers_(std::move(workers)), file_(std::move(file)), device_(device), inode_(inode) {}

  int file() const { return file_.get(); }
  bool backs(const host::MemoryArea& area) const {
    return area.inode == inode_ && area.device == device_;
  }
  bool shares(const host::MemoryArea& area) const { return area.shared && backs(area); }
  bool may_share_pages() const { return may_share_pages_; }

  // The areas that overlap `range` now. Once it has succeeded it needs no free descriptor.
  Result<std::vector<host::MemoryArea>> areas(host::AddressRange range);
  // A descriptor of the memory map, after a call of areas() that succeeded.
  int map() const { return map_.get(); }

  // Whether moving `range`, which lies in `its_areas`, stays within max_mappings.
  bool make_room(host::AddressRange range, std::span<const host::MemoryArea> its_areas);
  // Moves private pages here: all of them, or on a late failure the first part.
  Result<Hold> move_in(host::AddressRange range);
  // For pages that are here already.
  Hold hold(Placement pages) { return {pages, held_.claim(pages.offsets())}; }
  // Ends the holds and moves back what no other covers. What cannot go back yet stays usable where
  // it is, and a later call tries again.
  void let_go(std::span<Hold> holds) noexcept;

  // For the child of a fork. It stores nothing to the heap, which may still be the parent's.
  void copy_for_child() const noexcept;

 private:
  enum class Punch { at_once, later };

  Result<uint64_t> reserve(size_t size);
  bool move_back_in_place(Placement pages);
  void move_back(const host::MemoryArea& area, Punch when);
  void sweep();

  Workers workers_;
  Descriptor file_;
  dev_t device_;
  ino_t inode_;
  Descriptor map_;
  Coverage held_;  // By offset.
  uint64_t size_ = 0;
  size_t mappings_ = 0;  // An estimate from above, which sweep() makes exact.
  bool may_share_pages_ = false;
  TimeBudget recounts_;
};

}  // namespace farwire::memory
