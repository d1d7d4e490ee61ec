#pragma once

#include <string>
#include <vector>

namespace farwire {

// The launcher names here what it has warned of, so that its programs do not repeat that.
inline constexpr const char* warned_variable = "FARWIRE_WARNED_OF";

struct UnknownVariable {
  std::string name;
  std::string warning;  // With the nearest name that is known.
};
// Those of the environment that begin with FARWIRE_, mean nothing, and have had no warning.
std::vector<UnknownVariable> unknown_variables();

}  // namespace farwire
