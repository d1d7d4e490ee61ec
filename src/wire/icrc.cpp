#include "wire/icrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/in.h>

#include <cstring>

#include "util/bytes.hpp"
#include "wire/ib_packet.hpp"

namespace farwire::wire {
namespace {

constexpr size_t route_header_size = 8;  // Ones stand in for InfiniBand's local route header.
constexpr size_t ipv4_size = 20;
constexpr size_t ipv6_size = 40;
constexpr size_t udp_size = 8;
constexpr size_t identification_offset = 4;
constexpr size_t mapped_prefix_size = 12;
constexpr size_t largest_packet = 0xffff - ipv4_size - udp_size;

// A remainder of the CRC's division, as its register holds it: the top bit stands for x^0.
using Remainder = uint32_t;
constexpr Remainder one = 0x8000'0000;
constexpr Remainder generator = 0xedb8'8320;

constexpr Remainder times_x(Remainder value) { return value >> 1 ^ (value & 1 ? generator : 0); }
constexpr Remainder over_x(Remainder value) {
  return value & one ? (value ^ generator) << 1 | 1 : value << 1;
}

using Table = std::array<Remainder, 256>;

constexpr Table low_byte_times_x8 = [] {
  Table table{};
  for (Remainder byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) table[byte] = times_x(table[byte]);
  }
  return table;
}();

// Multiplies without carries. With only every fourth bit kept, those of an ordinary product fall
// into the gaps.
constexpr uint64_t carryless_product(uint64_t left, uint64_t right) {
  constexpr uint64_t comb = 0x1111'1111'1111'1111;
  uint64_t product = 0;
#pragma GCC unroll 4
  for (unsigned lane = 0; lane < 4; ++lane) {
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (unsigned part = 0; part < 4; ++part) {
      sum ^= (left & comb << part) * (right & comb << (lane - part) % 4);
    }
    product |= sum & comb << lane;
  }
  return product;
}

constexpr Remainder times(Remainder left, Remainder right) {
  uint64_t product = carryless_product(left, right) << 1;
  for (int byte = 0; byte < 4; ++byte) product = product >> 8 ^ low_byte_times_x8[product & 0xff];
  return static_cast<Remainder>(product);
}

constexpr Table powers_of(Remainder base) {
  Table table{one};
  for (size_t power = 1; power < table.size(); ++power) {
    table[power] = times(table[power - 1], base);
  }
  return table;
}

constexpr Table back_by_bytes = [] {
  Remainder back_one_byte = one;
  for (int bit = 0; bit < 8; ++bit) back_one_byte = over_x(back_one_byte);
  return powers_of(back_one_byte);
}();
constexpr Table back_by_256_bytes = powers_of(times(back_by_bytes[255], back_by_bytes[1]));

// What the register held `bytes` zero bytes ago.
Remainder rewound(Remainder value, uint16_t bytes) {
  return times(value, times(back_by_bytes[bytes & 0xff], back_by_256_bytes[bytes >> 8]));
}

void store_big_endian(std::byte* to, size_t value) {
  store(to, htobe16(static_cast<uint16_t>(value)));
}

// These two write the invariant fields over bytes that start out as ones, and return the end.
std::byte* describe_ipv4(std::byte* ip, const Envelope& envelope, uint16_t identification,
                         size_t udp_length) {
  constexpr uint16_t dont_fragment = 0x4000;
  ip[0] = std::byte{0x45};
  store_big_endian(ip + 2, ipv4_size + udp_length);
  store_big_endian(ip + identification_offset, identification);
  store_big_endian(ip + 6, dont_fragment);
  ip[9] = std::byte{IPPROTO_UDP};
  std::memcpy(ip + 12, &envelope.source[mapped_prefix_size], 4);
  std::memcpy(ip + 16, &envelope.destination[mapped_prefix_size], 4);
  return ip + ipv4_size;
}

std::byte* describe_ipv6(std::byte* ip, const Envelope& envelope, size_t udp_length) {
  ip[0] = std::byte{0x6f};
  store_big_endian(ip + 4, udp_length);
  ip[6] = std::byte{IPPROTO_UDP};
  store(ip + 8, envelope.source);
  store(ip + 24, envelope.destination);
  return ip + ipv6_size;
}

uint32_t continue_crc(uint32_t crc, std::span<const std::byte> bytes) {
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

// Fields that may change on the way count as ones: annex A17.3.3.
uint32_t icrc_of(const Envelope& envelope, uint16_t identification,
                 std::span<const std::byte> packet) {
  // A call of the CRC costs more than copying a short packet behind its masked headers.
  constexpr size_t short_packet = 128;
  constexpr size_t outer_headers = route_header_size + ipv6_size + udp_size;
  std::array<std::byte, outer_headers + short_packet> masked;
  std::memset(masked.data(), 0xff, outer_headers);
  const size_t udp_length = udp_size + packet.size();
  std::byte* const ip = &masked[route_header_size];
  std::byte* const udp = envelope.is_ipv4()
                             ? describe_ipv4(ip, envelope, identification, udp_length)
                             : describe_ipv6(ip, envelope, udp_length);
  store_big_endian(udp, envelope.source_port);
  store_big_endian(udp + 2, envelope.destination_port);
  store_big_endian(udp + 4, udp_length);
  std::byte* const bth = udp + udp_size;
  const auto covered = packet.first(packet.size() - Packet::icrc_size);
  const size_t copied = covered.size() <= short_packet ? covered.size() : Packet::base_header_size;
  std::memmove(bth, covered.data(), copied);
  bth[4] = std::byte{0xff};
  const uint32_t crc = continue_crc(0, {masked.data(), bth + copied});
  return copied == covered.size() ? crc : continue_crc(crc, covered.subspan(copied));
}

}  // namespace

void seal(const Envelope& envelope, uint16_t identification, std::span<std::byte> packet) {
  store(packet.last<Packet::icrc_size>().data(),
        htole32(icrc_of(envelope, identification, packet)));
}

std::optional<uint16_t> check_seal(const Envelope& envelope, std::span<const std::byte> packet,
                                   uint16_t guess) {
  if (packet.size() < Packet::base_header_size + Packet::icrc_size ||
      packet.size() > largest_packet) {
    return std::nullopt;
  }
  const uint32_t received = le32toh(load<uint32_t>(packet.last<Packet::icrc_size>().data()));
  const Remainder difference = received ^ icrc_of(envelope, guess, packet);
  if (difference == 0) return envelope.is_ipv4() ? guess : 0;
  if (!envelope.is_ipv4()) return std::nullopt;

  // A CRC is linear, so the difference is the CRC of the identification followed by zeros. Run
  // backwards to that field, the register holds its two bytes and nothing else.
  const size_t distance =
      ipv4_size - identification_offset + udp_size + packet.size() - Packet::icrc_size;
  const Remainder field = rewound(difference, static_cast<uint16_t>(distance));
  if (field > 0xffff) return std::nullopt;
  return static_cast<uint16_t>(guess ^ (field << 8 | field >> 8));
}

}  // namespace farwire::wire
