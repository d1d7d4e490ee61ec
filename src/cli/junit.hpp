#pragma once

#include <string>

#include "cli/outcome.hpp"

namespace farwire::cli {

// A test case for the command's status, for the traffic, for each error and for what is suppressed.
std::string outcome_as_junit(const RunOutcome& outcome);

}  // namespace farwire::cli
