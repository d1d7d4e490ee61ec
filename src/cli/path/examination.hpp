#pragma once

#include <string>

#include "cli/report.hpp"
#include "settings/settings.hpp"
#include "util/time.hpp"

namespace farwire::cli::path {

// Tests the path to the listener on `peer`, a name or an address, for no longer than `patience`.
// What is wrong with the path is in the report; an error means that no test could be made.
Result<Report> examine(const Settings& settings, const std::string& peer,
                       std::chrono::seconds patience);

}  // namespace farwire::cli::path
