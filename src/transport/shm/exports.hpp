#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/device/device.hpp"
#include "memory/pages/page_sharing.hpp"
#include "transport/shm/layout.hpp"

namespace farwire::shm {

// What a device lets its peers map: its Presence, and the windows onto its regions.
class Exports {
 public:
  static Result<Exports> create(core::Device& device, memory::PageSharing* sharing);

  Presence& presence() const { return *presence_.mapping.as<Presence>(); }
  int presence_fd() const { return presence_.file.get(); }
  bool allows_map() const { return allows_map_; }
  // Null unless the user has asked for pages to be moved.
  memory::PageSharing* sharing() const { return sharing_; }

  // These two take the worker's lock themselves.
  void add(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
           const std::optional<memory::SharedRange>& shared);
  // Returns the number of a file or segment of the program's that no region uses any more.
  std::optional<uint32_t> remove(const core::RegionRecord& region) noexcept;

  // What such a number stands for while it is in use, else null.
  const memory::SharedRange* source_of(uint32_t file) const;

 private:
  struct File {
    memory::SharedRange source;
    uint32_t regions;
  };

  Exports(core::Device& device, SharedMemory presence);
  uint32_t number_for(const memory::SharedRange& source);

  core::Device& device_;
  SharedMemory presence_;
  bool allows_map_;
  memory::PageSharing* sharing_ = nullptr;
  std::vector<std::optional<memory::PageSharing::LeaseId>> leases_;  // By RegionRecord::index.
  std::map<uint32_t, File> files_;                                   // By number.
  uint32_t last_file_ = FileRange::arena;
};

}  // namespace farwire::shm
