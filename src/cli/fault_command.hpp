#pragma once

#include "cli/command_line.hpp"
#include "cli/status.hpp"

namespace farwire::cli {

// `farwire fault`: changes or shows the faults of a fabric.
Status run_fault_command(const Request& request);

}  // namespace farwire::cli
