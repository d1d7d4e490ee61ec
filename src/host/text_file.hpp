#pragma once

#include <optional>
#include <string>

namespace farwire::host {

// A short file of /proc or /sys, less its last newline. Empty if it cannot be read.
std::optional<std::string> read_text_file(const std::string& path);

}  // namespace farwire::host
