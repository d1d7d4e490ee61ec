#pragma once

#include <span>
#include <string>

#include "host/counters.hpp"

namespace farwire::cli {

// Leaves out what is zero.
std::string counters_as_table(std::span<const host::ProcessCounters> processes);
// Has every counter, so that a script needs no defaults.
std::string counters_as_json(std::span<const host::ProcessCounters> processes);

}  // namespace farwire::cli
