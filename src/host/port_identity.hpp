#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/ip_address.hpp"
#include "host/network.hpp"
#include "settings/settings.hpp"
#include "util/error.hpp"

namespace farwire::host {

// How a device and its one port name themselves. It follows from the settings and the network
// alone, so every process of a namespace, the sysfs view and `farwire doctor` agree on it.
struct PortIdentity {
  static constexpr unsigned gid_table_length = 32;
  static constexpr uint16_t pkey = 0xffff;
  // Codes of ibv_port_attr: 4X at 25 Gb/s a lane.
  static constexpr uint8_t width_code = 2;
  static constexpr uint8_t speed_code = 32;

  struct Gid {
    IpAddress ip;
    unsigned interface_index;
    std::string interface_name;

    bool is_empty() const { return interface_index == 0; }
    bool operator==(const Gid&) const = default;
  };

  unsigned device_index;
  std::string device_name;
  std::string interface_name;
  unsigned interface_index;
  InterfaceAddress address;  // The one that gives the GUID, the LID and GID 1.
  bool is_up;
  // Local peers need no interface, so unless the user has named one, the port outlives it.
  bool stays_active;
  bool is_ethernet;
  ibv_gid_type gid_type;
  unsigned mtu;   // Bytes of payload in a packet: a power of two from 256 to 4096.
  uint64_t guid;  // In host order. Never 0.
  // The host's number in its IPv4 subnet, or with no such subnet the last 16 bits of its address,
  // folded into 1 to 0xbfff.
  uint16_t lid;
  // Scripts assume indexes 0, 1 and 3, so each holds the chosen interface's IPv4 address (its IPv6
  // address if it has none). Index 2 holds its IPv6 address (else the same as 1), and the host's
  // other addresses follow, loopback last. The rest of the table, at least one entry, is empty.
  // Later, addresses keep their indexes, so those that go leave empty entries.
  std::vector<Gid> gids;

  // One for each device.
  static Result<std::vector<PortIdentity>> derive(const Settings& settings, const Network& network);
  // From the network as it is now.
  static Result<std::vector<PortIdentity>> read(const Settings& settings);
  // What becomes of this one as the network changes.
  PortIdentity following(const Settings& settings, const Network& network) const;

  // Null for an empty entry.
  const Gid* gid_at(size_t index) const {
    return index < gids.size() && !gids[index].is_empty() ? &gids[index] : nullptr;
  }
  // Programs such as TensorPipe take LID 0 as the sign that they need a GRH.
  uint16_t shown_lid() const { return is_ethernet ? 0 : lid; }
  // As in ibv_port_attr::port_cap_flags.
  uint32_t capabilities() const {
    return IBV_PORT_CM_SUP | (is_ethernet ? IBV_PORT_IP_BASED_GIDS : 0);
  }
  std::optional<uint8_t> index_of(const IpAddress& ip) const;

  // The host of our subnet that has this LID, if one can. In a subnet so large that several can,
  // it is the one in the same run of 0xbfff addresses as ours.
  std::optional<IpAddress> address_of(uint16_t peer_lid) const;
  // The reverse, or 0 for a host outside our subnet.
  uint16_t lid_of(const IpAddress& peer) const;
};

}  // namespace farwire::host
