#pragma once

#include <cstdint>

#include "core/qp/responder.hpp"
#include "transport/shm/layout.hpp"

// What travels in a link's rings: a Header, then a body that depends on its kind.
namespace farwire::shm {

// The most payload in one message. A longer Send stays in its region if the receiver can fetch it.
inline constexpr uint32_t ring_piece = 16 * 1024;
// Up to here, a second copy through the ring costs less than waiting for the ring to drain.
inline constexpr uint32_t short_payload = 4096;
// The most that is copied between two checks of a key.
inline constexpr uint32_t direct_piece = 1024 * 1024;

enum class Kind : uint8_t {
  // Requests. Each takes one sequence number.
  send,           // Payload.
  send_in_place,  // A Range of the sender's that holds the payload.
  write,          // The Range that is left to write, then payload.
  read,           // The Range that is left to read. `length` is how much of it to return.
  compare_swap,   // A Range, then AtomicOperands.
  fetch_add,      // The same.
  datagram,       // A DatagramInfo, an ibv_grh if it says so, then payload.
  // Hints. They belong to no QP, and nothing depends on their being read.
  attend,     // Nothing. A stream of requests follows if the thread that reads this stays awake.
  half_copy,  // A HalfCopy.
  // Replies. Each also acknowledges every request before `sequence`.
  accepted,  // Nothing.
  fetched,   // The data for request `sequence`. `length` is its offset in the work request.
  refused,   // A Refusal for request `sequence`. Later requests have been dropped.
};

constexpr bool is_hint(Kind kind) { return kind == Kind::attend || kind == Kind::half_copy; }
constexpr bool is_reply(Kind kind) { return kind >= Kind::accepted; }

struct Header {
  struct Flags {
    bool first : 1;
    bool last : 1;
    bool has_immediate : 1;
    bool has_invalidate : 1;
    bool solicited : 1;
    bool wants_answer : 1;
    bool is_revocable : 1;  // See QpRecord::Claim.
  };

  Kind kind;
  Flags flags;
  uint16_t generation;
  Epoch to_epoch;
  Epoch from_epoch;
  uint32_t to_qp;
  uint32_t from_qp;
  uint32_t sequence;
  uint32_t immediate;  // In a Read request: the offset that the reply should name.
  uint32_t length;     // Of the whole work request, unless the kind says otherwise.

  Header reply(Kind reply_kind, uint32_t about) const {
    return {.kind = reply_kind,
            .generation = generation,
            .to_epoch = from_epoch,
            .from_epoch = to_epoch,
            .to_qp = from_qp,
            .from_qp = to_qp,
            .sequence = about};
  }
};
// 32 bytes of payload then share the first cache line.
static_assert(RingStorage::prefix_size + sizeof(Header) == 32);

struct Range {
  uint64_t iova;
  uint32_t key;
  uint32_t length;
};

struct HalfCopy {
  uint64_t helpers_address;
  uint64_t offerers_address;
  uint32_t length;
  uint32_t serial;
  int32_t busy_core;  // A helper there would only hold up the first half.
  uint8_t lane;       // The offerer's, which names the key.
  bool is_to_helper;
  std::array<uint8_t, 2> padding;
};

struct DatagramInfo {
  uint32_t queue_key;
  uint16_t service_level;
  uint16_t has_route_header;
};

struct Refusal {
  enum class Reason : uint8_t {
    verdict,      // The responder's.
    closed,       // The QP is gone, in error or connected elsewhere.
    unreachable,  // The payload could not be fetched, so send it through the ring.
    bad_source,   // The sender's QP has stopped, or its memory is missing.
  };
  Reason reason;
  core::Verdict verdict;
};

static_assert(sizeof(Header) + sizeof(Range) + ring_piece <= RingStorage::max_message_size);

}  // namespace farwire::shm
