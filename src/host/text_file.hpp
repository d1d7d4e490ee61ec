#pragma once

#include <optional>
#include <string>

namespace farwire::host {

// A short file of /proc or /sys, less its last newline. Empty if it cannot be read.
std::optional<std::string> read_text_file(const std::string& path);

// Whether /proc is mounted for this PID namespace. It allocates nothing.
bool is_proc_ours();

}  // namespace farwire::host
