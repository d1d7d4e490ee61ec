#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cli/traffic_demand.hpp"
#include "settings/settings.hpp"
#include "util/error.hpp"
#include "util/suppressions.hpp"

namespace farwire::cli {

// What makes the launcher stay with its command, to judge it afterwards.
struct Supervision {
  std::optional<int> error_status;
  std::optional<std::string> report;
  std::vector<TrafficDemand> demands;
  std::optional<std::string> new_suppressions;  // A file, or empty for standard error.

  bool is_wanted() const { return error_status || report || !demands.empty() || new_suppressions; }
};

// Runs `execute` in a child, which it leaves only with an exit status, and returns the launcher's.
// If a signal ends the command, the same one ends this process. `counter_folder` may be empty.
Result<int> supervise(const Supervision& supervision, std::string counter_folder,
                      const std::vector<Suppression>& suppressions,
                      const std::function<int()>& execute);

}  // namespace farwire::cli
