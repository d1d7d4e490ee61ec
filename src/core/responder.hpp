#pragma once

#include <optional>
#include <span>

#include "core/receive_queue.hpp"

namespace farwire::core {

class QueuePair;

// The responder's judgement of a request: an ACK, or one of the NAKs.
enum class Verdict : uint8_t {
  accepted,
  no_receive,
  invalid_request,
  access_error,
  broken_receive
};

// What the requester completes with after one of the last three.
ibv_wc_status requester_status(Verdict verdict);

// What a QP lets its peer do. A transport may have a copy of a peer's, to check ahead of it.
struct RemoteRules {
  DomainId domain;
  uint32_t access;
};

struct RemoteAccess {
  Verdict verdict;
  const RegionRecord* region = nullptr;  // Null when accepted only if the length is 0.
};

// The rule for every Write, Read and atomic.
inline RemoteAccess check_remote_access(const KeyView& keys, RemoteRules rules, Opcode opcode,
                                        uint32_t key, uint64_t iova, uint64_t length) {
  const Right right = remote_right(opcode);
  if (!grants(rules.access, right)) return {Verdict::invalid_request};
  if (length == 0) return {Verdict::accepted};
  if (is_atomic(opcode) && iova % 8 != 0) return {Verdict::invalid_request};
  const RegionRecord* region = keys.find(key, rules.domain, iova, length, right);
  if (region == nullptr) return {Verdict::access_error};
  if (is_atomic(opcode) && region->address_of(iova) % 8 != 0) return {Verdict::invalid_request};
  return {Verdict::accepted, region};
}

// With the processor's atomics, whoever runs it. Returns the earlier value.
uint64_t execute_atomic(Opcode opcode, std::byte* target, AtomicOperands operands);

// How a message ended.
struct Arrival {
  Opcode opcode;  // A Send, or a Write with an immediate.
  host::Path path;
  bool solicited;
  bool has_immediate;
  uint32_t immediate;
  uint32_t length;
  uint32_t source_qp;
  uint16_t source_lid;
  uint8_t service_level;
  bool has_route_header;
};

// The receiving half of a QP, shared by all transports. They parse and order what arrives; it
// decides, touches the program's memory, and raises completions, events and errors. Calls need
// the engine lock and the QP's lock.
class Responder {
 public:
  explicit Responder(QueuePair& qp) : qp_(qp) {}

  // Call it first for each request. False if the QP takes none in its state.
  bool admit();

  // Takes a receive for a message of at least `length` bytes, or keeps the one that it has.
  Verdict claim_receive(uint64_t length);
  // The claimed receive's memory. Call fail_receive() if its keys prove bad.
  Buffers receive_buffers() const;
  // Within the length that claim_receive() has accepted.
  Verdict place(uint32_t offset, std::span<const std::byte> payload);
  Verdict fail_receive(ibv_wc_status status);
  // Completes the claimed receive.
  void deliver(const Arrival& arrival);

  // The short way for a Send that arrives in one piece: does all of the above, and calls
  // `before_completion` once it is placed. False, with nothing done, unless the case is plain.
  template <class Hook>
  bool deliver_at_once(std::span<const std::byte> payload, const Arrival& arrival,
                       Hook before_completion) {
    const std::optional<uint64_t> id = place_at_once(payload);
    if (!id) return false;
    before_completion();
    complete(*id, arrival);
    return true;
  }

  // Sets `memory` to the first byte of the range, if the request may have it.
  Verdict reach(Opcode opcode, uint32_t key, uint64_t iova, uint64_t length, std::byte*& memory);

  // A whole UD message. `route` is null if it had no GRH.
  void receive_datagram(Arrival arrival, uint32_t queue_key, const ibv_grh* route,
                        std::span<const std::byte> payload);

  void flush();
  void reset();

 private:
  std::optional<uint64_t> place_at_once(std::span<const std::byte> payload);
  void complete(uint64_t id, const Arrival& arrival);
  void complete_in_error(ibv_wc_status status);

  QueuePair& qp_;
  bool has_claim_ = false;
  bool heard_from_peer_ = false;
  ClaimedReceive claimed_;
};

}  // namespace farwire::core
