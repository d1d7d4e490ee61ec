// RPC-over-RDMA version 1: the transport header of RFC 8166, 4, and the private data of RFC 8797.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "gateway/nfs/xdr.hpp"

namespace farwire::nfs {

// In all the chunks of one header. Linux sends at most 16.
inline constexpr size_t most_segments = 64;
inline constexpr size_t most_write_chunks = 16;

// A piece of the client's memory.
struct Segment {
  uint32_t key = 0;
  uint32_t length = 0;
  uint64_t address = 0;
  bool operator==(const Segment&) const = default;
};
using Chunk = std::vector<Segment>;
uint64_t length_of(const Chunk& chunk);

struct ReadChunk {
  uint32_t position = 0;  // In the whole call.
  Chunk segments;
  bool operator==(const ReadChunk&) const = default;
};

struct Header {
  enum class Procedure : uint32_t { message = 0, no_message = 1, done = 3, error = 4 };
  enum class Refusal : uint32_t { none = 0, version = 1, chunk = 2 };
  static constexpr uint32_t our_version = 1;
  static constexpr size_t fixed_size = 16;

  uint32_t xid = 0;
  uint32_t version = our_version;
  uint32_t credits = 0;
  Procedure procedure = Procedure::message;
  std::vector<ReadChunk> reads;  // By position.
  std::vector<Chunk> writes;
  std::optional<Chunk> reply;
  Refusal refusal = Refusal::none;  // Of Procedure::error.

  bool has_chunks() const { return !reads.empty() || !writes.empty() || reply; }
  std::vector<std::byte> emit() const;
  bool operator==(const Header&) const = default;
};

// What one Send holds.
struct Envelope {
  Header header;
  ByteView payload;
  std::string_view problem;  // If there is one, only the header's fixed fields count.

  // Empty if even those are missing.
  static std::optional<Envelope> parse(ByteView bytes);
};

// What one end says of itself as it connects. The defaults are for one that says nothing.
struct Terms {
  bool takes_invalidation = false;
  size_t send_size = 1024;
  size_t receive_size = 1024;

  static Terms parse(ByteView private_data);
  std::vector<std::byte> emit() const;
  bool operator==(const Terms&) const = default;
};

}  // namespace farwire::nfs
