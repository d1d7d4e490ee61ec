#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace farwire {

enum class Wire { automatic, shm, roce };

// What the port looks like. `automatic` is Ethernet on the RoCE wire, and InfiniBand on the others.
enum class Link { automatic, infiniband, ethernet };

// IANA's number for RoCEv2.
inline constexpr uint16_t standard_udp_port = 4791;

// The best way that bytes may reach another process's memory. `map` also lifts the safety
// conditions on moving pages.
enum class ShmTier { automatic, map, copy, ring };

// What the user chose, through the launcher's options or their FARWIRE_* variables.
struct Settings {
  Wire wire = Wire::automatic;
  ShmTier shm_tier = ShmTier::automatic;
  std::string interface;                  // A name or an address; empty for the default.
  uint16_t udp_port = standard_udp_port;  // Ours, and that of every peer.
  Link link = Link::automatic;
  std::string device_name = "farwire0";
  uint32_t vendor_id = 0;
  uint32_t part_id = 0;
  bool verbose = false;  // Print the cause of each failed call.

  // Fails on a value that it does not understand, naming the variable and the valid values.
  static Result<Settings> from_environment();
};

// One setting as the user meets it: an option of the launcher, and a variable.
struct SettingOption {
  const char* option;
  const char* variable;
  const char* value_name;  // Null for a switch, whose option takes no value.
  const char* help;
  Result<> (*store)(Settings& settings, std::string_view value);

  // Stores a value as typed; a blank one leaves the setting alone. An error begins with `source`.
  Result<> apply(Settings& settings, std::string_view text, std::string_view source) const;
};

std::span<const SettingOption> setting_options();

std::string_view name_of(Wire wire);
std::string_view name_of(ShmTier tier);

}  // namespace farwire
