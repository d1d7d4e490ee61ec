#pragma once

#include <functional>
#include <string>

#include "settings/settings.hpp"
#include "util/time.hpp"

namespace farwire::cli::path {

// Serves one peer's test, for no longer than `patience`, and says what happens, a line at a time.
// It fails unless that peer finds the path good.
Result<> listen(const Settings& settings, std::chrono::seconds patience,
                const std::function<void(const std::string&)>& say);

}  // namespace farwire::cli::path
