// What two ends of a connection say to each other. Any change here needs a new version.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "farwire/connection.hpp"

namespace farwire::detail {

inline constexpr uint8_t protocol_version = 2;

// What a listener is for.
enum class Use : uint8_t { connection, rendezvous, group, reflective };

enum class Verdict : uint8_t { accepted, busy, other_version, other_use, stranger, failed };

// The private data of rdma_cm, in a request, a reply and a rejection. InfiniBand has room for 56.
struct Hello {
  static constexpr std::array<char, 3> our_magic{'f', 'w', 'A'};

  std::array<char, 3> magic = our_magic;
  uint8_t version = protocol_version;  // Up to here every version is alike.
  Use use{};
  Verdict verdict{};
  uint8_t has_atomics : 1 = 0;
  uint8_t message_bits : 7 = 0;  // It takes messages of up to two to this power.
  uint8_t data_size = 0;
  uint32_t owner = 0;
  uint32_t probe_key = 0;
  uint64_t probe_address = 0;
  std::array<std::byte, max_private_data> data{};

  // Empty if the peer is not farwire. Of another version's fields only the version is kept.
  static std::optional<Hello> parse(std::span<const std::byte> bytes) {
    Hello hello;
    constexpr size_t common = offsetof(Hello, use);
    if (bytes.size() < common) return std::nullopt;
    std::memcpy(static_cast<void*>(&hello), bytes.data(), common);
    if (hello.magic != our_magic) return std::nullopt;
    if (hello.version != protocol_version) return hello;
    if (bytes.size() < sizeof hello) return std::nullopt;
    std::memcpy(&hello, bytes.data(), sizeof hello);
    return hello.data_size <= max_private_data ? std::optional(hello) : std::nullopt;
  }
  std::span<const std::byte> private_data() const { return {data.data(), data_size}; }
};
static_assert(sizeof(Hello) == 56);

// The library's own messages always fit.
constexpr uint8_t message_bits_for(size_t max_message) {
  constexpr size_t least = size_t{4} << 20, most = size_t{1} << 62;
  return static_cast<uint8_t>(std::bit_width(std::clamp(max_message, least, most) - 1));
}

enum class Kind : uint8_t {
  // These wait at the receiver for the program, so each kind has a window.
  message,
  notification,
  collective,
  request,  // An active message. With a tag it wants a reply.
  // These are dealt with as they arrive.
  reply,
  failure,   // In place of a reply, with the cause as text.
  atomic,    // An Atomic, for a provider that has none.
  job,       // A Job. With a tag it wants a reply,
  done,      // and without one it gets this.
  epoch,     // That of the requests which follow.
  marker,    // Wants a reply once the handlers of earlier requests have run.
  control,   // For the observer of the hub.
  consumed,  // Opens a window again.
  ready,     // The first from the side that connected. On iWARP the other may not send before it.
  goodbye,
  credits,
  more,  // Continues the message before it.
};
inline constexpr size_t windowed_kinds = 4;

// Starts every Send.
struct Header {
  Kind kind{};
  uint8_t credits = 0;  // Receives that were posted again since the last Send.
  HandlerId handler = 0;
  uint32_t tag = 0;
  uint64_t size = 0;  // Of the whole message.
};

struct Atomic {
  uint64_t address;
  uint64_t operand;  // To add, or to compare with.
  uint64_t desired;
  uint32_t key;
  uint32_t is_swap;
};

// Work on shared regions for their owner's library. Its rows follow, and then their data, packed.
struct Job {
  enum class Action : uint8_t { put, get, accumulate };
  struct Row {
    uint64_t address;
    uint64_t stride;
    uint32_t key;
    uint32_t run;
    uint64_t count;
  };

  Action action;
  Arithmetic arithmetic;
  uint32_t rows = 0;
};

struct Consumed {
  uint64_t kind;
  uint64_t cost;
};

inline constexpr uint32_t receive_slots = 32;
// Not a power of two, so that the slots' first lines fall into different cache sets.
inline constexpr size_t slot_size = 4096 - 64;
// A message may start while less than this is unread. Each costs its size and a fixed part.
inline constexpr uint64_t window_size = uint64_t{256} * 1024;
inline constexpr uint64_t cost_of_a_message = 64;

}  // namespace farwire::detail
