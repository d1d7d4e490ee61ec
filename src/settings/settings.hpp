#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "settings/fault_plan.hpp"
#include "settings/rules.hpp"
#include "util/error.hpp"
#include "util/time.hpp"

namespace farwire {

enum class Wire { automatic, shm, roce, iwarp };

// How iWARP asks for a connection. Revision 2 adds the depths of Reads, and its peer-to-peer mode
// lets the accepting side send first.
enum class Mpa { revision_1, revision_2, peer_to_peer };

// What the port looks like. `automatic` is Ethernet on the RoCE wire, and InfiniBand on `auto` and
// `shm`. iWARP is always Ethernet.
enum class Link { automatic, infiniband, ethernet };

// IANA's number for RoCEv2.
inline constexpr uint16_t standard_udp_port = 4791;

// The best way that bytes may reach another process's memory. `map` also moves private pages, so
// that peers can map them.
enum class ShmTier { automatic, map, copy, ring };

// `ring` and `random` are for tests. They choose the way for shared memory without a guess.
enum class Polling { adaptive, off, ring, random };

// Where and how urgently the worker's thread runs. By default, as the thread that starts it.
struct ThreadPlace {
  std::optional<unsigned> core;
  std::optional<unsigned> priority;  // Under SCHED_FIFO.
};

// What the user chose, through the launcher's options or their FARWIRE_* variables.
struct Settings {
  static constexpr unsigned most_devices = 16;

  Wire wire = Wire::automatic;
  ShmTier shm_tier = ShmTier::automatic;
  std::vector<std::string> interfaces;  // Names or addresses; none for the default.
  std::optional<unsigned> devices;
  uint16_t udp_port = standard_udp_port;  // Ours, and that of every peer.
  Link link = Link::automatic;
  bool iwarp_crc = true;
  Mpa mpa = Mpa::peer_to_peer;
  Duration iwarp_timeout = 10s;
  ThreadPlace progress;
  Polling polling = Polling::adaptive;
  std::string device_name = "farwire0";  // Of the first.
  uint32_t vendor_id = 0x02'66'77;       // A locally administered OUI, so no vendor's.
  uint32_t part_id = 0;
  std::string counter_folder;       // Where counters outlast their process; empty for nowhere.
  std::optional<uint64_t> memlock;  // In place of RLIMIT_MEMLOCK. All ones for none.

  bool verbose = false;  // Explain failed calls that are only probes too.
  bool quiet = false;
  Rules<CheckRule> check;
  Rules<StrictRule> strict;
  bool serves_sanitizers = true;
  std::string suppressions;
  FaultPlan faults;
  uint64_t seed = 1;
  std::string capture;
  std::string trace;
  bool traces_data = true;
  std::string fabric;  // Its folder, or empty.
  std::string node;
  // Where a launcher that stays collects findings. It is not the user's to set.
  static constexpr const char* journal_variable = "FARWIRE_JOURNAL";
  std::string journal;

  // Fails on a value that it does not understand, naming the variable and the valid values.
  static Result<Settings> from_environment();

  // A fabric needs packets to lose, so there they take the place of shared memory.
  bool has_local_packets() const {
    return !fabric.empty() && (wire == Wire::automatic || wire == Wire::shm);
  }
  bool has_shared_memory() const {
    return fabric.empty() && (wire == Wire::automatic || wire == Wire::shm);
  }
  bool has_roce() const { return wire == Wire::automatic || wire == Wire::roce; }
  // Fails if the options about the devices contradict each other.
  Result<unsigned> device_count() const;
  std::string name_of_device(unsigned index) const;
  // Empty for the default.
  std::string_view interface_of_device(unsigned index) const {
    return interfaces.empty() ? "" : std::string_view(interfaces[index % interfaces.size()]);
  }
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

// Fails unless it suits a file's name and a list.
Result<> check_node_name(std::string_view name);

// "on", "0" and the like.
Result<bool> switch_from(std::string_view text);

std::string_view name_of(Wire wire);
std::string_view name_of(ShmTier tier);

}  // namespace farwire
