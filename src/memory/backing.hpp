#pragma once

#include <memory>
#include <optional>
#include <span>

#include "memory/shared_files.hpp"
#include "memory/watch.hpp"

namespace farwire::memory {

// What lies behind a region: which part of it peers can map, and whether it can fail unannounced.
// The memory is watched for as long as this exists. Make and destroy it with no lock held.
class Backing {
 public:
  // The record has its address, length and access. `areas` come from examine_memory().
  Backing(KeyTable& keys, RegionRecord& record, std::span<const host::MemoryArea> areas,
          bool is_fragile = false);
  ~Backing();
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;

  // The longest run that the program has made shared and that cannot shrink.
  const std::optional<SharedRange>& shared() const { return shared_; }

 private:
  // Says whether the area is of a file that can shrink.
  bool examine(const host::MemoryArea& area, host::AddressRange pages);

  std::optional<SharedRange> shared_;
  std::shared_ptr<const SharedFiles::File> file_;
  std::optional<WatchedRegion> watched_;
};

// For the child of a fork, before anything else in this folder.
void reset_after_fork();

}  // namespace farwire::memory
