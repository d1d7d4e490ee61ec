#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/device.hpp"
#include "transport/shm/layout.hpp"
#include "transport/shm/pages/page_sharing.hpp"

namespace farwire::shm {

// What this process lets its peers map: its Presence, and the windows onto its regions.
class Exports {
 public:
  static Result<Exports> create(ShmTier tier);

  Presence& presence() const { return *presence_.mapping.as<Presence>(); }
  int presence_fd() const { return presence_.file.get(); }
  // Null if the tier rules mapping out.
  PageSharing* sharing() const { return sharing_.get(); }

  void add(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
           unsigned engine_threads);
  // Returns the number of a file of the program's that no region uses any more.
  std::optional<uint32_t> remove(const core::RegionRecord& region) noexcept;
  // The descriptor of such a file while it is in use, else -1.
  int descriptor_of(uint32_t file) const;

 private:
  struct File {
    uint32_t number;
    uint32_t regions;
  };

  Exports(SharedMemory presence, std::unique_ptr<PageSharing> sharing)
      : presence_(std::move(presence)), sharing_(std::move(sharing)) {}

  SharedMemory presence_;
  std::unique_ptr<PageSharing> sharing_;
  std::vector<std::optional<PageSharing::LeaseId>> leases_;  // By RegionRecord::index.
  std::map<int, File> files_;                                // By descriptor.
  uint32_t last_file_ = FileRange::arena;
};

}  // namespace farwire::shm
