#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/stat.hpp"

namespace farwire::cli {

// One item of --require-traffic.
struct TrafficDemand {
  uint64_t least_bytes = 0;  // With none, one operation will do.
  std::string program;       // A glob, or empty for all together.

  // From "on", "10M", "fio" or "10M:fio,ceph-osd".
  static Result<std::vector<TrafficDemand>> parse(std::string_view text);
  // In words, or empty if it is met.
  std::string shortfall(Processes processes) const;
};

}  // namespace farwire::cli
