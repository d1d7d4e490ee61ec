#pragma once

#include <span>

#include "transport/shm/peer_qp.hpp"
#include "transport/shm/ring_offers.hpp"

namespace farwire::shm {

// Performs a QP's Writes, Reads and atomics in its peer's memory, on the `map` and `copy` tiers.
class DirectAccess {
 public:
  struct Result {
    enum class Kind : uint8_t {
      moved,
      again,  // The owner has cancelled it.
      by_ring,
      revocably,   // By ring, though a cross-memory call could do it.
      after_ring,  // It would overtake what is still in the ring, and cannot follow that.
      peer_changed,
      fault,
      local_fault,
    };
    Kind kind;
    uint32_t size = 0;  // What has moved.
  };

  DirectAccess(core::QueuePair& qp, Link& link, const PeerQp& peer, RingOffers& offers)
      : qp_(qp), link_(link), peer_(peer), offers_(offers) {}

  // Whether the last region that was used is mapped, so that write_at_once() has a chance.
  bool has_mapping() const { return view_.memory != nullptr; }
  // With the ring drained. False if the Write needs the ordinary way.
  bool write_at_once(std::span<const std::byte> payload, uint64_t iova, uint32_t key);
  // Whether to offer by ring what a call could do, as the last request through this key has shown.
  // It reads nothing that the peer is writing, which a stream could not afford.
  bool goes_by_ring(const core::SendRequest& request, bool is_behind) {
    return request.remote.key == unmapped_key_ && may_be_revoked(request) &&
           offers_.prefers_ring(is_behind);
  }
  // The next piece of a request, from `offset` on.
  Result advance(core::SendRequest& request, uint32_t offset, bool is_ring_drained);
  void forget_view() { view_ = {}; }

 private:
  using Kind = Result::Kind;

  // One message, which a call could stand in for, of a request that stays queued until its answer.
  bool may_be_revoked(const core::SendRequest& request) const {
    return request.length != 0 && request.length <= ring_piece && qp_.is_reliable() &&
           !request.has_immediate && !core::is_atomic(request.opcode);
  }
  Result advance_in(memory::Lane& lane, core::SendRequest& request, uint32_t offset,
                    bool is_ring_drained);
  Kind move(memory::Lane& lane, core::SendRequest& request, uint32_t offset, const View& view,
            uint64_t address, uint32_t size);

  core::QueuePair& qp_;
  Link& link_;
  const PeerQp& peer_;
  RingOffers& offers_;
  View view_;
  std::optional<uint32_t> unmapped_key_;
};

}  // namespace farwire::shm
