#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

// The invariant CRC of RoCEv2, which also covers most of the IP and UDP headers.
namespace farwire::wire {

// What the ICRC needs of those headers. An IPv4 address is in its mapped form, and DF is set.
struct Envelope {
  std::array<uint8_t, 16> source;
  std::array<uint8_t, 16> destination;
  uint16_t source_port;
  uint16_t destination_port;

  bool is_ipv4() const {
    constexpr std::array<uint8_t, 12> mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(mapped.begin(), mapped.end(), destination.begin());
  }
};

// Fills the last four bytes of a UDP payload. IPv6 has no identification.
void seal(const Envelope& envelope, uint16_t identification, std::span<std::byte> packet);

// A UDP socket does not show the IPv4 identification, so this returns the one for which the ICRC
// holds, if there is one. For IPv6 that is 0. A right guess saves time.
std::optional<uint16_t> check_seal(const Envelope& envelope, std::span<const std::byte> packet,
                                   uint16_t guess = 0);

}  // namespace farwire::wire
