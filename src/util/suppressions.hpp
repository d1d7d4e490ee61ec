#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/error.hpp"

namespace farwire {

// A line of --suppressions' file.
struct Suppression {
  std::string kind;  // Or "*".
  std::string glob;  // Empty for any place.
  size_t line_number = 0;

  // For just this place, which is a program, a library or a function.
  static Suppression of(std::string_view kind, std::string_view place);

  bool covers(std::string_view kind_found, std::span<const std::string> places) const;
  std::string text() const { return glob.empty() ? kind : kind + ' ' + glob; }
};

// A demangled name without its parameters, and the suffix of a copy that the compiler has made.
std::string_view bare_function_name(std::string_view name);

// Fails at the first line that is not understood.
Result<std::vector<Suppression>> parse_suppressions(std::string_view bytes);
Result<std::vector<Suppression>> read_suppressions(const std::string& path);

}  // namespace farwire
