#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/ip_address.hpp"
#include "host/port_identity.hpp"

// The test of a UDP path, between `farwire doctor --peer` and `farwire doctor --listen`.
//
// RoCEv2 goes each way from some other port to the RoCEv2 port, so no packet looks like a reply to
// a firewall. The listener therefore answers each probe twice: with a short receipt to where it
// came from, and with an echo of the same length to the RoCEv2 port of that host.
namespace farwire::cli::path {

// The two ends of a datagram.
struct Flow {
  host::SocketAddress from;
  host::SocketAddress to;

  // Scopes do not count: each host numbers its own interfaces.
  bool operator==(const Flow& other) const;
};

// What one end says about itself.
struct Introduction {
  static constexpr size_t longest_name = 64;

  std::string name;  // From a peer, any bytes.
  uint16_t lid = 0;
  uint16_t port_mtu = 0;

  static Introduction of_this_host(const host::PortIdentity& identity);
};

struct Message {
  // `passed` and `failed` end the test, and tell the listener how it went.
  enum class Kind : uint8_t { probe, receipt, echo, passed, failed };
  static constexpr size_t size = 160;

  Kind kind;
  uint64_t test;             // Drawn at random by the prober.
  uint16_t probe_bytes = 0;  // The UDP payload of this probe, or of the one that this answers.
  Flow as_sent;
  Flow probe_as_seen;  // In an answer.
  Introduction sender;

  static std::optional<Message> parse(std::span<const std::byte> datagram);
  // A probe or an echo is padded to `probe_bytes`.
  std::vector<std::byte> emit() const;
};

host::SocketAddress endpoint(const host::IpAddress& ip, uint16_t port, uint32_t scope = 0);

}  // namespace farwire::cli::path
