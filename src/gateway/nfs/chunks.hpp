// How a call is put together from its chunks, and how a reply is divided among them: RFC 8166, 3.4
// and 3.5.
#pragma once

#include "gateway/nfs/binding.hpp"
#include "gateway/nfs/header.hpp"

namespace farwire::nfs {

// An RDMA Read or Write, between the client's memory and a place in the whole message.
struct Transfer {
  size_t offset;
  Segment remote;
  bool operator==(const Transfer&) const = default;
};

struct Assembly {
  size_t size = 0;
  std::vector<Transfer> reads;
  std::string_view problem;  // If there is one, the call is to be refused.
};

// Puts the inline parts and the padding in `call`, and says what is left to fetch.
Assembly assemble(const Envelope& envelope, std::span<std::byte> call);

struct Division {
  std::vector<Transfer> writes;
  std::vector<std::byte> send;  // To follow the Writes.
  bool is_long = false;
  std::string_view problem;  // If there is one, the client has left no room for this reply.
};

// `call` has the chunks that the client offered. The Send has at most `send_size` bytes.
Division divide(const Header& call, ReplyShape shape, ByteView reply, size_t send_size,
                uint32_t credits);

// One of the keys that the client has made for this call, if it has any.
std::optional<uint32_t> key_to_invalidate(const Header& call);

}  // namespace farwire::nfs
