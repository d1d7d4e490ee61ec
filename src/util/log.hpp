#pragma once

#include <span>
#include <string>
#include <string_view>

#include "util/format.hpp"
#include "util/text.hpp"

namespace farwire {

// From now on nothing is printed, or again everything.
void set_quiet(bool quiet);

enum class Pacing : bool { limited, always };
// Prints the lines together, made printable.
void write_lines(std::span<const std::string> lines, Pacing pacing);

// For code that may run in a signal handler, and so cannot allocate.
void warn_from_handler(std::string_view line) noexcept;

[[gnu::cold]] void write_warning(fmt::string_view format, fmt::format_args arguments) noexcept;

// Prints one line on standard error, made printable. A burst of lines is cut short.
template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... arguments) noexcept {
  write_warning(pattern_of(format), fmt::make_format_args(arguments...));
}

}  // namespace farwire
