#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>

#include "host/counter_reader.hpp"
#include "util/time.hpp"

namespace farwire::cli {

using Processes = std::span<const host::ProcessCounters>;

struct StatView {
  bool has_detail = false;
  // For rates: the reading before this one, and how long ago it was.
  Processes earlier;
  std::optional<Duration> interval;
};

bool is_named(const host::ProcessCounters& process, const std::string& glob);

// Leaves out what is zero.
std::string counters_as_table(Processes processes, const StatView& view);
// Has every counter, so that a script needs no defaults. With an interval, it is one line.
std::string counters_as_json(Processes processes, const StatView& view);
// The list within that.
nlohmann::ordered_json processes_as_json(Processes processes, const StatView& view);

}  // namespace farwire::cli
