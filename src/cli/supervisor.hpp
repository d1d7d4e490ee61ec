#pragma once

#include <functional>
#include <optional>
#include <string>

#include "settings/settings.hpp"
#include "util/error.hpp"

namespace farwire::cli {

// What makes the launcher stay with its command, to judge it afterwards.
struct Supervision {
  std::optional<int> error_status;
  std::optional<std::string> report;
  bool requires_traffic = false;

  bool is_wanted() const { return error_status || report || requires_traffic; }
};

// Runs `execute` in a child, which it leaves only with an exit status, and returns the launcher's.
// If a signal ends the command, the same one ends this process. `counter_folder` may be empty.
Result<int> supervise(const Supervision& supervision, std::string counter_folder,
                      const std::function<int()>& execute);

}  // namespace farwire::cli
