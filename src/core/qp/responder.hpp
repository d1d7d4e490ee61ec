#pragma once

#include <optional>
#include <span>

#include "core/qp/receive_queue.hpp"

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

// The rule for every Write, Read and atomic. `find(right)` gives the record that allows it, or
// null.
template <class Find>
RemoteAccess judge_remote_access(uint32_t qp_access, Opcode opcode, uint64_t iova, uint64_t length,
                                 Find find) {
  const Right right = remote_right(opcode);
  if (!grants(qp_access, right)) return {Verdict::invalid_request};
  if (length == 0) return {Verdict::accepted};
  if (is_atomic(opcode) && iova % 8 != 0) return {Verdict::invalid_request};
  const RegionRecord* region = find(right);
  if (region == nullptr) return {Verdict::access_error};
  if (is_atomic(opcode) && region->address_of(iova) % 8 != 0) return {Verdict::invalid_request};
  return {Verdict::accepted, region};
}

// For a peer that checks ahead of the responder. It accepts only regions that `mover` may touch.
inline RemoteAccess check_remote_access(const KeyView& keys, RemoteRules rules, Opcode opcode,
                                        uint32_t key, uint64_t iova, uint64_t length, Mover mover) {
  return judge_remote_access(rules.access, opcode, iova, length, [&](Right right) {
    return keys.find(key, rules.domain, iova, length, right, mover);
  });
}

// The start of a range that a request may have. It is good until the worker's lock is let go.
struct Reached {
  std::byte* memory = nullptr;
  const RegionRecord* region = nullptr;  // Never a window. Null if the range is empty.
};

// With the processor's atomics, whoever runs it. Returns the earlier value.
uint64_t execute_atomic(Opcode opcode, std::byte* target, AtomicOperands operands);

// How a message ended.
struct Arrival {
  Opcode opcode;  // A Send, or a Write with an immediate.
  host::Path path;
  bool solicited;
  bool has_immediate;
  bool has_invalidate;  // After Responder::invalidate() has accepted the key.
  uint32_t immediate;   // In network order; or, in host order, that key.
  uint32_t length;
  uint32_t source_qp;
  uint16_t source_lid;
  uint8_t service_level;
  bool has_route_header;
};

// The receiving half of a QP, shared by all transports. They parse and order what arrives; it
// decides, touches the program's memory, and raises completions, events and errors. Calls need
// the worker's lock and the QP's lock.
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
  Verdict fail_receive();
  // For a Send with Invalidate, between the last place() and deliver(). If the key is not that of a
  // window which this QP may invalidate, it fails the receive and the QP, and gives `access_error`.
  Verdict invalidate(uint32_t key);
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

  // The verdict on a Write, Read or atomic through a key of any kind. It has no effects.
  RemoteAccess judge(Opcode opcode, uint32_t key, uint64_t iova, uint64_t length) const;
  // The same, but a refusal fails an RC QP. So does missing memory in the three calls after it.
  Verdict reach(Opcode opcode, uint32_t key, uint64_t iova, uint64_t length, Reached& target);
  Verdict read(Reached source, std::span<std::byte> into);
  Verdict atomic(Reached word, Opcode opcode, AtomicOperands operands, uint64_t& before);
  Verdict write(Reached target, std::span<const std::byte> payload);
  // One piece of a Write that has `length` bytes to go. An immediate claims its receive first.
  Verdict take_write(uint32_t key, uint64_t iova, uint64_t length, bool has_immediate,
                     std::span<const std::byte> payload) {
    if (has_immediate) fail_receive_if_denied(key, iova, length);
    Reached target;
    Verdict verdict = reach(Opcode::write, key, iova, length, target);
    if (verdict == Verdict::accepted && has_immediate) verdict = claim_receive(0);
    return verdict == Verdict::accepted ? write(target, payload) : verdict;
  }

  // A whole UD message. `route` is null if it had no GRH.
  void receive_datagram(Arrival arrival, uint32_t queue_key, const ibv_grh* route,
                        std::span<const std::byte> payload);

  // Counts a UC message that got this verdict.
  void drop(Verdict verdict);

  void flush();
  void reset();

 private:
  std::optional<uint64_t> place_at_once(std::span<const std::byte> payload);
  void complete(uint64_t id, const Arrival& arrival);
  void fail_receive_if_denied(uint32_t key, uint64_t iova, uint64_t length);
  Verdict refuse(Verdict verdict, std::string_view cause);
  Verdict refuse_access(Verdict verdict, Opcode opcode, uint32_t key, uint64_t iova,
                        uint64_t length);
  Verdict refuse_memory(Reached start, Opcode opcode, size_t size);
  Verdict fail_receive(ibv_wc_status status, std::string_view cause);
  void drop(host::Drop cause, std::string_view words);
  void complete_in_error(ibv_wc_status status);

  QueuePair& qp_;
  bool has_claim_ = false;
  bool heard_from_peer_ = false;
  bool has_explained_drop_ = false;
  ClaimedReceive claimed_;
};

}  // namespace farwire::core
