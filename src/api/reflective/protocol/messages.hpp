// What the members of a reflective memory tell each other. Any change needs a new protocol_version.
#pragma once

#include <algorithm>

#include "api/reflective/protocol/versions.hpp"
#include "api/support.hpp"
#include "farwire/reflective.hpp"
#include "util/bytes.hpp"

namespace farwire::detail::reflective {

enum class Type : uint32_t {
  door,       // Not for the replica: where writes can be placed. It has no envelope.
  terms,      // Terms. The first on a link.
  status,     // A Status, and what is new in the sender's horizon.
  writes,     // The sender's latest, in order.
  notice,     // A Notice.
  pull,       // The sender's horizon. It asks for all that lies beyond,
  delta,      // which comes as writes in no order,
  delta_end,  // and then the horizon that they add up to.
  // Those of the lock.
  prepare,
  vote,
  propose,
  accept,
};

// Starts every message.
struct Envelope {
  Type type;
  uint32_t wants_answer;
  Origin origin;
  Stamp clock;
  Stamp written;      // The receiver has been sent the sender's writes up to here.
  uint64_t position;  // Counts the bytes on this link that the backlog limits.
};

// What all members must agree on.
struct Terms {
  uint64_t size;
  uint64_t backlog;
  Timeout patience;
  uint64_t needs_majority;

  bool operator==(const Terms&) const = default;
};

// A stamp with a member's id in its low bits.
using Ballot = uint64_t;

// Where a member stands on the lock.
struct Stance {
  Stamp claim = 0;     // While it wants or has the lock, and reaches a quorum.
  Ballot tenure = 0;   // Once it has proposed itself.
  Stamp favours = 0;   // The receiver's claim, if that is the first in line here.
  Ballot newest = 0;   // The highest ballot that it knows to have been proposed,
  Ballot of_whom = 0;  // and that one's tenure.

  bool operator==(const Stance&) const = default;
};

// The heartbeat.
struct Status {
  // A change in these is sent at once.
  struct News {
    Members linked = 0;
    Members missing = 0;  // They are listed, but it has no link to them.
    Members missed = 0;   // The receiver's `missing`, as the sender last heard it,
    Stamp onward = 0;     // and how far those of them that are linked have the receiver's writes.
    Stance stance;

    bool operator==(const News&) const = default;
  };

  News news;
  // From the last envelope that it had from the receiver.
  Stamp written = 0;
  uint64_t position = 0;
};

struct Notice {
  Version after;  // The source's last write before it.
  uint32_t value;
  int32_t target;
};

// A record travels as its extent alone, with this bit, if it has the next stamp after the one
// before it in the message, and the same origin and base. Otherwise its version and base follow.
inline constexpr uint64_t follows_bit = uint64_t{1} << 63;

class Encoder {
 public:
  Encoder() : bytes_(sizeof(Envelope)) {}
  template <class... Parts>
  explicit Encoder(const Parts&... parts) : Encoder() {
    (add(parts), ...);
  }

  template <Plain T>
  void add(const T& value) {
    append(Bytes(&value, sizeof value));
  }
  void add(const Write& write) {
    const auto& [version, base, extent] = write.record;
    const bool follows =
        version == Version{last_.version.stamp + 1, last_.version.origin} && base == last_.base;
    add(extent | (follows ? follows_bit : 0));
    if (!follows) {
      add(version);
      add(base);
    }
    last_ = write.record;
    append(write.data);
  }
  void add(const Horizon& horizon) {
    add(uint64_t{horizon.latest().size()});
    append(Bytes(horizon.latest()));
  }
  void clear() {
    bytes_.resize(sizeof(Envelope));
    last_ = {};
  }

  std::span<const std::byte> body() const { return std::span(bytes_).subspan(sizeof(Envelope)); }
  std::span<const std::byte> sealed(const Envelope& envelope) {
    store(bytes_.data(), envelope);
    return bytes_;
  }

 private:
  // GCC 12 warns falsely of insert() on a vector whose size it knows.
  void append(Bytes bytes) {
    const size_t start = bytes_.size();
    bytes_.resize(start + bytes.size());
    std::copy_n(bytes.data(), bytes.size(), bytes_.data() + start);
  }

  std::vector<std::byte> bytes_;
  Record last_{};
};

// Throws Errc::protocol if a message is not what it should be.
class Decoder {
 public:
  Decoder(std::span<const std::byte> bytes, size_t memory_size)
      : rest_(bytes), memory_size_(memory_size) {}

  std::span<const std::byte> rest() const { return rest_; }
  bool has_more() const { return !rest_.empty(); }
  template <Plain T>
  T take() {
    return load<T>(take_bytes(sizeof(T)).data());
  }
  Write take_write() {
    Record& record = last_;
    const auto extent = take<uint64_t>();
    record.extent = extent & ~follows_bit;
    if ((extent & follows_bit) != 0) {
      ++record.version.stamp;
    } else {
      record.version = take<Version>();
      record.base = take<Stamp>();
    }
    require(record.fits(memory_size_) && record.version.stamp != 0);
    return {record, take_bytes(record.size())};
  }
  Horizon take_horizon() {
    Horizon horizon;
    for (auto count = take<uint64_t>(); count != 0; --count) horizon.raise(take<Version>());
    return horizon;
  }
  static void require(bool is_in_order) {
    if (!is_in_order) fail(Errc::protocol, "the member sent a malformed message");
  }

 private:
  std::span<const std::byte> take_bytes(size_t size) {
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  std::span<const std::byte> rest_;
  size_t memory_size_;
  Record last_{};
};

}  // namespace farwire::detail::reflective
