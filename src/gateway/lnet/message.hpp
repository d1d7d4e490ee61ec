#pragma once

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

#include "gateway/lnet/nid.hpp"

// LNet's own messages, which every driver carries. The formats are structures with no padding.
namespace farwire::lnet {

static_assert(std::endian::native == std::endian::little);

using ByteView = std::span<const std::byte>;

// A peer has broken a rule, which ends its connection.
struct ProtocolError : std::runtime_error {
  template <class... Args>
  explicit ProtocolError(fmt::format_string<Args...> format, Args&&... arguments)
      : runtime_error(fmt::format(format, std::forward<Args>(arguments)...)) {}
};

// Takes a structure off the front.
template <class T>
T take(ByteView& bytes) {
  if (bytes.size() < sizeof(T)) throw ProtocolError("a message is cut short");
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

template <class T>
ByteView view_of(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::as_bytes(std::span(&value, 1));
}

inline void append(std::vector<std::byte>& to, ByteView more) {
  to.insert(to.end(), more.begin(), more.end());
}

inline constexpr uint32_t kernel_pid = 12345;
inline constexpr uint32_t largest_payload = 1 << 20;

enum class Type : uint32_t { ack, put, get, reply };

struct Header {
  using Handle = std::array<uint64_t, 2>;
  static constexpr Handle wants_no_ack{UINT64_MAX, UINT64_MAX};

  Nid destination;
  Nid source;
  uint32_t destination_pid = kernel_pid;
  uint32_t source_pid = kernel_pid;
  Type type{};
  uint32_t payload_length = 0;
  Handle handle{};
  uint64_t match_bits = 0;
  // An ACK has the length taken. A PUT has two words of the user's, its portal and its offset. A
  // GET has its portal, its offset and the most bytes that it wants.
  std::array<uint32_t, 4> words{};

  static Header ping(Nid from, Nid to, uint32_t wanted);
  // Throws unless the type and the length fit.
  void check() const;
  // Whether it asks for a node's ping data, or pushes the sender's.
  bool is_for_ping_data() const;
  uint32_t wanted() const { return words[2]; }
  // The ACK of a PUT, or the REPLY to a GET.
  Header answer(uint32_t length) const;
};
static_assert(sizeof(Header) == 72);

// What a node says of itself.
struct PingData {
  static constexpr uint32_t has_statuses = 2, is_not_routing = 4, is_multi_rail = 8,
                            discovers = 0x10;
  struct Interface {
    Nid nid;
    bool is_up;
    bool operator==(const Interface&) const = default;
  };

  uint32_t features = 0;
  uint32_t sequence = 0;
  std::vector<Interface> interfaces;  // Without 0@lo. The first is the primary.

  // It takes as many interfaces as there are bytes for.
  static PingData parse(ByteView bytes);
  std::vector<std::byte> emit() const;
};

}  // namespace farwire::lnet
