#pragma once

#include "gateway/lnet/message.hpp"

// The formats of o2iblnd, version 0x12.
namespace farwire::lnet::o2ib {

inline constexpr size_t message_size = 4096;
inline constexpr uint16_t most_fragments = 257;

enum class Kind : uint8_t {
  connect_request = 0xc0,
  connect_reply,
  noop = 0xd0,
  immediate,
  put_request,
  put_refusal,
  put_grant,
  put_done,
  get_request,
  get_done,
};

struct Terms {
  uint16_t depth = 8;
  uint16_t fragments = most_fragments;
  uint32_t size = message_size;
};

struct Fragment {
  uint64_t address;
  uint32_t length;
};

// The fields that its kind does not have are left alone.
struct Message {
  static constexpr size_t most_inline = message_size - 48 - sizeof(Header);

  Kind kind{};
  uint8_t credits = 0;
  Incarnation sender{};
  Incarnation receiver{};
  Terms terms{};
  Header header{};
  ByteView payload{};
  uint64_t cookie = 0;
  uint64_t sink_cookie = 0;
  int32_t status = 0;  // A length, or a negative errno.
  uint32_t key = 0;
  std::vector<Fragment> fragments{};

  // What follows its own length is padding. It throws a ProtocolError.
  static Message parse(ByteView bytes);
  std::vector<std::byte> emit() const;
};

// The private data of a refused connection.
struct Rejection {
  enum class Why : uint8_t { race = 1, no_resources, fatal, version, stale, fragments, depth };

  Why why;
  uint64_t stamp;
  Terms terms{};

  static std::optional<Rejection> parse(ByteView bytes);
  std::vector<std::byte> emit() const;
  std::string text() const;
};

}  // namespace farwire::lnet::o2ib
