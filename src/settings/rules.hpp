#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "util/error.hpp"

// The rules of --check and --strict, which can be chosen one by one.
namespace farwire {

// Each is also the kind of its findings.
enum class CheckRule : uint8_t {
  buffer_changed,
  deregistered,
  unmapped,
  never_signalled,
  overlapping_receives,
  path_mtu,
  leak,
  rnr_stall,
};
inline constexpr auto check_rule_names = std::to_array<std::string_view>(
    {"buffer-changed", "deregistered", "unmapped", "never-signalled", "overlapping-receives",
     "path-mtu", "leak", "rnr-stall"});

enum class StrictRule : uint8_t { defer, poison, exact_sizes, signalling, memlock, path_mtu };
inline constexpr auto strict_rule_names = std::to_array<std::string_view>(
    {"defer", "poison", "exact-sizes", "signalling", "memlock", "path-mtu"});

template <class Rule>
struct Rules {
  uint32_t bits = 0;

  explicit operator bool() const { return bits != 0; }
  bool has(Rule rule) const { return (bits >> static_cast<unsigned>(rule) & 1) != 0; }
};

// A bit for each of `names` that a list such as "all,-poison" leaves on. "on" and the like are all.
Result<uint32_t> rules_from(std::string_view text, std::span<const std::string_view> names);

}  // namespace farwire
