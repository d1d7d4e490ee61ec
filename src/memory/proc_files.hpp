#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace farwire::memory {

Result<Descriptor> open_for_reading(const char* path);

// The entries of a directory whose names are numbers: threads or descriptors.
Result<std::vector<int>> numbered_entries(const char* directory);

// What /proc/PID/status says that bears on moving pages.
struct ProcessStatus {
  unsigned threads;
  bool has_locked_pages;  // By mlock, or by a driver that accounts its pins that way.
  bool has_pinned_pages;

  static Result<ProcessStatus> read();
};

// Tells the calling thread's from the others of this machine. 0 if it is not known.
uint64_t ipc_namespace();

}  // namespace farwire::memory
