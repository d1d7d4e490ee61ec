#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/counters.hpp"

namespace farwire::host {

struct alignas(cache_line) QpCounters : Tally<uint64_t> {
  QpLabel label;
  Served<uint64_t> served;
};

// Of one device of a process.
struct ProcessCounters {
  pid_t pid;
  std::string name;
  Result<Tally<uint64_t>> totals;  // An error for a process that runs another layout version.
  uint64_t regions;
  uint64_t registered_bytes;
  std::vector<QpCounters> qps;
  std::string device;  // Empty in layout 4.
  std::string file;    // If they were kept in one.
  Served<uint64_t> served{};
  std::string node{};  // Empty outside a fabric.
};

// The counters of every process that this user may look at, by process id and device. It disturbs
// none.
std::vector<ProcessCounters> read_published_counters();
std::optional<ProcessCounters> read_kept_file(const std::string& path);
// Those that were kept in a folder, whether or not their processes still run.
Result<std::vector<ProcessCounters>> read_kept_counters(const std::string& folder);

}  // namespace farwire::host
