#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "util/error.hpp"

// MPA, which frames iWARP's segments on TCP: RFC 5044, and RFC 6581 for revision 2.
namespace farwire::wire {

// The zero-length messages by which an initiator can say that it is ready to receive.
struct ReadyMessages {
  bool send;
  bool write;
  bool read;
  bool operator==(const ReadyMessages&) const = default;
};

// RFC 6581, 9.1.
struct MpaEnhancement {
  static constexpr size_t size = 4;
  // As a depth, it leaves the choice to the programs.
  static constexpr uint16_t unspecified = 0x3fff;

  uint16_t inbound_depth;   // IRD
  uint16_t outbound_depth;  // ORD
  bool peer_to_peer;
  ReadyMessages ready;
  bool operator==(const MpaEnhancement&) const = default;
};

// The request or the reply that opens a connection: RFC 5044, 7.1.1.
struct MpaGreeting {
  enum class Kind : uint8_t { request, reply };
  static constexpr size_t header_size = 20;
  static constexpr size_t most_private_bytes = 512;  // The enhancement counts.

  Kind kind;
  bool markers;
  bool crc;
  bool rejects;
  uint8_t revision;
  std::optional<MpaEnhancement> enhancement;
  std::vector<std::byte> private_data;

  // How many more bytes a greeting needs that begins so, as far as they tell. It fails at the first
  // byte that shows the stream to be something else.
  static Result<size_t> missing(Kind kind, std::span<const std::byte> start);
  // Of exactly one greeting.
  static Result<MpaGreeting> parse(Kind kind, std::span<const std::byte> bytes);
  std::vector<std::byte> emit() const;
  bool operator==(const MpaGreeting&) const = default;
};

class Crc32c {
 public:
  void add(std::span<const std::byte> bytes);
  // As it lies in memory, it is in the order of the wire.
  uint32_t field() const;

 private:
  uint32_t state_ = UINT32_MAX;
};

// A length, one DDP segment, padding to a word, and a CRC: RFC 5044, 4.1. There are no markers.
struct Fpdu {
  static constexpr size_t length_size = 2;
  static constexpr size_t crc_size = 4;
  static constexpr size_t size_for(size_t segment_size) {
    return (length_size + segment_size + 3) / 4 * 4 + crc_size;
  }
  // What a peer can send, and the longest segment that we may.
  static constexpr size_t largest = 65536 + 8;
  static constexpr size_t longest_segment = 64768;

  std::span<const std::byte> bytes;
  std::span<const std::byte> segment;

  // Empty until the first FPDU of `stream` is whole.
  static std::optional<Fpdu> first_of(std::span<const std::byte> stream);
  bool has_valid_crc() const;
};

}  // namespace farwire::wire
