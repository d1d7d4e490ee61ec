#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace farwire::host {

// A short file of /proc or /sys, less its last newline. Empty if it cannot be read.
std::optional<std::string> read_text_file(const std::string& path);

// As much of one as fits, or nothing. It allocates nothing, and is no cancellation point.
std::string_view read_start_of(const char* path, std::span<char> buffer);

// Whether /proc is mounted for this PID namespace. It allocates nothing.
bool is_proc_ours();

}  // namespace farwire::host
