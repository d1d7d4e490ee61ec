#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command_line.hpp"
#include "util/error.hpp"

namespace farwire::cli {

// The folder of the libraries that belong with this executable, once it has proved usable.
Result<std::string> find_libraries();

// The variables that load the libraries of `folder` into a program. They keep what the user has
// in them, and replace what an outer launcher put there.
std::vector<Variable> loader_variables(const std::string& folder);

// The first file of this name in a folder on PATH.
std::optional<std::string> find_on_path(std::string_view name);

// A line for any POSIX shell.
std::string shell_export(const Variable& variable);

}  // namespace farwire::cli
