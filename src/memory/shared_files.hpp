#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "host/memory_map.hpp"
#include "util/descriptor.hpp"

namespace farwire::memory {

// Closing any descriptor of a file drops the process's POSIX locks on it.
bool may_be_locked(int fd);

// Whole pages of this process that a peer reaches by mapping a file or a System V segment.
struct SharedRange {
  struct Segment {
    int id;
    uint64_t ipc_namespace;

    bool operator==(const Segment&) const = default;
  };

  host::AddressRange range;  // It may reach beyond its region.
  int fd = -1;
  std::optional<Segment> segment;
  uint64_t offset;  // Of range.begin.
  bool writable;
};

// Our own descriptors of the program's memfds that are sealed against shrinking.
class SharedFiles {
 public:
  static constexpr size_t max_files = 32;

  struct File {
    Descriptor descriptor;
    bool is_mappable;
    bool is_writable;

    // The pages of `area` that lie within the file, which a peer can touch without SIGBUS.
    host::AddressRange backed_part(const host::MemoryArea& area) const;
  };

  // Null if the area's file is no such memfd, if the program does not hold it open, or if we have
  // too many already.
  std::shared_ptr<const File> find(const host::MemoryArea& area);
  // Closes the files that only this object still points to.
  void close_unused() noexcept;

 private:
  std::map<std::pair<dev_t, ino_t>, std::shared_ptr<const File>> files_;
};

}  // namespace farwire::memory
