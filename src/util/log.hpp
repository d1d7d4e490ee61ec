#pragma once

#include <span>
#include <string>
#include <string_view>

#include "util/format.hpp"
#include "util/text.hpp"

namespace farwire {

// From now on nothing is printed, or again everything.
void set_quiet(bool quiet);
// The C++ API throws failures, so with it they are explained here only if the user insists.
void leave_failures_to_api();
void insist_on_failures(bool insists);
bool explains_failures();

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

// The same for a failure that the program also hears of, by an event or a status.
template <class... Args>
void warn_of_failure(fmt::format_string<Args...> format, Args&&... arguments) noexcept {
  if (explains_failures()) write_warning(pattern_of(format), fmt::make_format_args(arguments...));
}

}  // namespace farwire
