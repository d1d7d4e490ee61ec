#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/descriptor.hpp"
#include "host/memory_map.hpp"
#include "transport/shm/pages/time_budget.hpp"

namespace farwire::shm {

// Closing any descriptor of a file drops the process's POSIX locks on it.
bool may_be_locked(int fd);

// Our own descriptors of the files that the program has mapped shared and holds open.
class SharedFiles {
 public:
  static constexpr size_t max_files = 32;

  struct File {
    Descriptor descriptor;
    bool writable;

    // The pages of `area` that lie within the file, which a peer can touch without SIGBUS.
    host::AddressRange backed_part(const host::MemoryArea& area) const;
  };

  // Null if the program does not hold the area's file open, or we have too many already.
  std::shared_ptr<const File> find(const host::MemoryArea& area);
  // Closes the files that only this object still points to.
  void close_unused() noexcept;

 private:
  std::map<std::pair<dev_t, ino_t>, std::shared_ptr<const File>> files_;
  TimeBudget searches_;
};

}  // namespace farwire::shm
