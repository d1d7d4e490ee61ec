#pragma once

#include <functional>

#include "cli/status.hpp"

namespace farwire::cli {

inline constexpr unsigned most_ranks = 1024;

// Runs `execute` in so many children, with the variables of a group. If one fails, it ends the
// others and gives that one's status, as a shell would show it.
Status run_ranks(unsigned count, const std::function<Status()>& execute);

}  // namespace farwire::cli
