#pragma once

#include "cli/report.hpp"
#include "settings/settings.hpp"

namespace farwire::cli {

// What this machine allows with these settings, and what to do about each restriction.
Report diagnose(const Settings& settings);

}  // namespace farwire::cli
