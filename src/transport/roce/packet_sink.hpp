#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "host/ip_address.hpp"
#include "wire/ib_packet.hpp"

namespace farwire::roce {

inline constexpr uint8_t default_hop_limit = 64;

// The IP header of a packet, as its sender wrote it.
struct Route {
  host::IpAddress source;  // One of the sender's own, and of the destination's family.
  host::IpAddress destination;
  uint32_t scope;         // The interface, for a link-local or multicast address.
  uint8_t traffic_class;  // DSCP and ECN.
  uint8_t hop_limit;
  uint8_t outlet;  // Which of the sender's UDP source ports.

  bool operator==(const Route&) const = default;
};

// Where the engines put their packets.
class PacketSink {
 public:
  virtual ~PacketSink() = default;
  // Queues a packet, and returns the space for its payload, to be filled before the next call.
  virtual std::span<std::byte> add(const Route& route, const wire::Headers& headers,
                                   size_t payload_size) = 0;
  // Withdraws the packet that was added last, whose payload could not be had.
  virtual void take_back() = 0;
};

}  // namespace farwire::roce
