#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace farwire::lnet {

enum class Driver : uint16_t { tcp = 2, o2ib = 5, lo = 9 };

// The name of a node on one network, as in 192.0.2.1@o2ib.
struct Nid {
  uint64_t bits = 0;

  static constexpr Nid of(Driver driver, uint16_t number, uint32_t address) {
    return {uint64_t{static_cast<uint16_t>(driver)} << 48 | uint64_t{number} << 32 | address};
  }
  // Takes tcp and o2ib, in either case and with or without a number. No network means tcp.
  static std::optional<Nid> parse(std::string_view text);

  Driver driver() const { return static_cast<Driver>(bits >> 48); }
  uint32_t network() const { return static_cast<uint32_t>(bits >> 32); }
  uint32_t address() const { return static_cast<uint32_t>(bits); }  // In host order.
  Nid with_address(uint32_t other) const { return {uint64_t{network()} << 32 | other}; }
  std::string host() const;
  std::string text() const;

  auto operator<=>(const Nid&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A node, from one start of its interface until the next.
struct Incarnation {
  Nid nid;
  uint64_t stamp = 0;
};

}  // namespace farwire::lnet
