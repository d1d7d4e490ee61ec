#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/mr/keys.hpp"
#include "host/counters.hpp"
#include "host/ip_address.hpp"
#include "memory/access_guard.hpp"
#include "util/bytes.hpp"

namespace farwire::core {

// Where an address vector leads.
struct Destination {
  host::IpAddress gid;  // From the GRH, or else what the LID stands for; zero if nothing.
  uint32_t flow_label;
  uint16_t lid;
  uint8_t source_gid_index;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t service_level;
  bool global;
  bool local;  // In this network namespace.
};

// The program's memory behind a work request. Each use checks the keys again, since a region can
// be deregistered while the request waits. gather() and scatter() reach memory in any condition.
class Buffers {
 public:
  Buffers(const KeyView& keys, DomainId domain, std::span<const ibv_sge> segments)
      : keys_(&keys), domain_(domain), segments_(segments) {}
  // Inline data, which needs no key.
  explicit Buffers(const ibv_sge& copy) : segments_(&copy, 1) {}

  // Calls `visit(memory, size)` for each piece of `size` bytes from `offset`, which the segments
  // must cover. Stops with false at a bad key, at memory that `mover` may not touch, or when
  // `visit` does. To use the memory after the call, hold an AccessGuard around it.
  template <class Visit>
  bool for_each(uint32_t offset, uint32_t size, Right right, Visit visit,
                Mover mover = Mover::processor) const {
    const memory::AccessGuard guard;
    for (const ibv_sge* segment = segments_.data(); size != 0; ++segment) {
      if (offset >= segment->length) {
        offset -= segment->length;
        continue;
      }
      std::byte* memory = resolve(*segment, right, mover);
      const uint32_t piece = std::min(size, segment->length - offset);
      if (memory == nullptr || !visit(memory + offset, piece)) return false;
      size -= piece;
      offset = 0;
    }
    return true;
  }

  bool gather(uint32_t offset, std::span<std::byte> to) const {
    std::byte* next = to.data();
    return for_each(offset, static_cast<uint32_t>(to.size()), Right::local_read,
                    [&](const std::byte* memory, uint32_t size) {
                      copy_payload(std::exchange(next, next + size), memory, size);
                      return true;
                    }) ||
           copy_with_care(*this, offset, to, Right::local_read);
  }

  bool scatter(uint32_t offset, std::span<const std::byte> from) const {
    const std::byte* next = from.data();
    return for_each(offset, static_cast<uint32_t>(from.size()), Right::local_write,
                    [&](std::byte* memory, uint32_t size) {
                      copy_payload_in_order(memory, std::exchange(next, next + size), size);
                      return true;
                    }) ||
           copy_with_care(*this, offset, {const_cast<std::byte*>(from.data()), from.size()},
                          Right::local_write);
  }

  bool allow(Right right) const {
    for (const ibv_sge& segment : segments_) {  // NOLINT(readability-use-anyofallof): it unrolls.
      if (resolve(segment, right) == nullptr) return allow_any_kind(*this, right);
    }
    return true;
  }

  // Whether for_each() would get through all segments just now.
  bool are_open_to(Mover mover, Right right = Right::local_read) const;
  // Whether each ordinary segment has the pages that were registered. It takes system calls.
  bool have_their_pages() const;
  // The addresses of the segments that are in ordinary regions.
  std::vector<host::AddressRange> ranges() const;
  // The same segments, in a domain that no key belongs to.
  Buffers barred() const { return {*keys_, DomainId{UINT32_MAX}, segments_}; }

 private:
  // The second tries, for regions that are not intact. They take a copy, so that the first tries
  // can keep theirs in registers.
  [[gnu::cold]] static bool allow_any_kind(Buffers buffers, Right right);
  [[gnu::cold]] static bool copy_with_care(Buffers buffers, uint32_t offset,
                                           std::span<std::byte> other, Right right);

  std::byte* resolve(const ibv_sge& segment, Right right, Mover mover = Mover::processor) const {
    return keys_ != nullptr ? keys_->resolve(segment, domain_, right, mover)
                            : as_pointer(segment.addr);
  }

  const KeyView* keys_ = nullptr;
  DomainId domain_{};
  std::span<const ibv_sge> segments_;
};

enum class Opcode : uint8_t { send, write, read, compare_swap, fetch_add };

constexpr bool is_atomic(Opcode opcode) { return opcode >= Opcode::compare_swap; }
// Whether the responder sends data back.
constexpr bool fetches(Opcode opcode) { return opcode >= Opcode::read; }
constexpr Right remote_right(Opcode opcode) {
  if (is_atomic(opcode)) return Right::remote_atomic;
  return opcode == Opcode::read ? Right::remote_read : Right::remote_write;
}

struct AtomicOperands {
  uint64_t compare_or_add;
  uint64_t swap;
};

// A request in a send queue. Its segments, none of them empty, follow it in memory. Inline data
// follows those, and one segment points to it.
struct SendRequest {
  struct Remote {
    uint64_t address;
    uint32_t key;
    AtomicOperands operands;
  };
  struct Datagram {
    Destination destination;
    uint32_t qp_number;
    uint32_t queue_key;
  };
  // The transport's own record of the request: which of its sequence numbers it took.
  struct Ticket {
    uint32_t first;
    uint32_t end;
    uint32_t receives_before;
    bool awaits_answer;
    bool is_revocable;
    bool is_in_pieces;
  };

  uint64_t id;
  union {
    Remote remote;
    Datagram datagram;
  };
  Ticket ticket;
  uint32_t length;     // Saturates, so that an overlong request stays overlong.
  uint32_t immediate;  // In network order; or, in host order, the key to invalidate.
  Opcode opcode;
  host::Path path;  // Set by the transport, for the counters.
  uint8_t segment_count;
  bool has_immediate;
  bool has_invalidate;  // Only on a Send of an RC QP.
  bool is_inline;
  bool signalled;
  bool solicited;
  bool fenced;
  uint8_t
      forced_status;  // An ibv_wc_status that an observer wants it to fail with in its turn, or 0.

  ibv_sge* segment_storage() { return reinterpret_cast<ibv_sge*>(this + 1); }
  std::span<const ibv_sge> segments() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), segment_count};
  }
  bool consumes_receive() const { return opcode == Opcode::send || has_immediate; }
};

// What a send request may need behind it.
inline size_t room_for_data(const ibv_qp_cap& capacities) {
  return std::max(capacities.max_send_sge * sizeof(ibv_sge),
                  sizeof(ibv_sge) + capacities.max_inline_data);
}

// A bind or a local invalidation. The core executes these itself, and no transport sees them. They
// name objects by key, since those can be destroyed while the request waits.
struct LocalRequest {
  struct Binding {
    uint64_t window_serial;
    uint32_t region_key;
    uint32_t access;
    uint64_t iova;
    uint64_t length;
  };

  uint64_t id;
  bool signalled;
  uint32_t key;                    // The one to invalidate, or the one that the window is to have.
  std::optional<Binding> binding;  // Empty for an invalidation.
};

// A request in a receive queue, followed likewise by its segments.
struct ReceiveRequest {
  uint64_t id;
  uint32_t length;  // Saturates.
  uint32_t segment_count;

  ibv_sge* segment_storage() { return reinterpret_cast<ibv_sge*>(this + 1); }
  std::span<const ibv_sge> segments() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), segment_count};
  }
};

// Copies the segments that are not empty into `request`, and sums their length.
template <class Request>
void take_segments(Request& request, const ibv_sge* segments, int count) {
  ibv_sge* next = request.segment_storage();
  uint64_t length = 0;
  for (const ibv_sge& segment : std::span(segments, static_cast<size_t>(count))) {
    if (segment.length == 0) continue;
    *next++ = segment;
    length += segment.length;
  }
  request.segment_count = static_cast<uint8_t>(next - request.segment_storage());
  request.length = static_cast<uint32_t>(std::min<uint64_t>(length, UINT32_MAX));
}

}  // namespace farwire::core
