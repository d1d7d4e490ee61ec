#pragma once

#include <memory>
#include <span>

#include "base/sequence.hpp"
#include "core/queue_pair.hpp"
#include "transport/shm/link.hpp"

namespace farwire::shm {

// The sending side of a connected QP. It performs Writes, Reads and atomics in the peer's memory
// itself where it can, and sends the rest through the ring. That includes every request which it
// expects to fail, so that the peer's own responder passes the verdict and suffers the effects,
// and every one that involves a memory window, an on-demand region or one that has lost pages.
//
// initiator.cpp starts requests; initiator_replies.cpp has what ends them otherwise than at once,
// and initiator_words.cpp what it can tell the user from the peer's records.
class Initiator : public core::Connection {
 public:
  Initiator(core::QueuePair& qp, const core::Transport& transport, std::shared_ptr<Link> link,
            const Presence& presence);

  const Link& link() const { return *link_; }
  uint32_t peer_qp() const { return peer_qp_; }

  // With the engine lock held too.
  void on_reply(const Header& header, std::span<const std::byte> body);
  void on_link_closed();
  // Before a request of the peer's, which may answer one of ours. On an adapter the ACK comes
  // first.
  void catch_up() {
    if (!is_oldest()) [[unlikely]] {
      complete_executed();
    }
  }

 protected:
  void set_epoch(Epoch epoch) { epoch_ = epoch; }
  void start_from_oldest();
  void forget_view() { view_ = {}; }

 private:
  // After `held_up`, a wait or a failure has been arranged.
  enum class Step : uint8_t { finished, more, held_up };
  enum class Direct : uint8_t {
    moved,
    again,
    by_ring,
    after_ring,
    peer_changed,
    fault,
    local_fault
  };

  std::optional<host::Path> send_at_once(std::span<const std::byte> payload, bool solicited) final;
  std::optional<host::Path> write_at_once(std::span<const std::byte> payload, uint64_t iova,
                                          uint32_t key) final;
  void transmit() final;
  std::string why_failed(const core::SendRequest& request, ibv_wc_status status) final;
  std::string why_silent() const;
  std::optional<ibv_mtu> peer_mtu() final;
  Step advance(core::SendRequest& request);
  Step begin(core::SendRequest& request);
  Step send(core::SendRequest& request);
  Step send_long(core::SendRequest& request);
  Step access(core::SendRequest& request);
  Direct access_directly(core::SendRequest& request);
  Direct access_in_lane(core::SendRequest& request, memory::Lane& lane);
  Direct move_directly(core::SendRequest& request, memory::Lane& lane, const View& view,
                       uint64_t address, uint32_t size);
  Step write_by_ring(core::SendRequest& request);
  Step fetch_by_ring(core::SendRequest& request);

  core::RemoteAccess check_access(core::Opcode opcode, uint32_t key, uint64_t iova, uint32_t length,
                                  core::Mover mover);
  Header next_header(Kind kind, Header::Flags flags, uint32_t length) const;
  Header header_for(const core::SendRequest& request, Kind kind, uint32_t size) const;
  template <class Fill>
  Step push(core::SendRequest& request, const Header& header, uint32_t progress, size_t body_size,
            Fill fill);

  bool peer_is_open() const {
    return peer_status_ != 0 && peer_->status.load() == peer_status_ && !link_->peer_has_died();
  }
  bool ring_is_drained();
  // Many senders draw on an SRQ, so there only the owner can tell whether a receive is left.
  bool uses_credits() const { return qp().is_reliable() && !peer_->shares_receives; }
  bool has_credit();
  // Whether the peer will take a Send that its credits have room for. It can lose a receive's
  // region, or fail to make its end of the link.
  bool credits_hold() const {
    return link_->peer().keys().withdrawals() == withdrawals_ && link_->their_end().is_attached;
  }
  Epoch peer_epoch() const { return static_cast<Epoch>(peer_status_); }
  bool is_oldest() const { return next_ == qp().sends().head(); }
  void retire();

  std::optional<uint32_t> executed_by_peer() const;
  Step settle_doubt(core::SendRequest& request);
  Step find_peer();
  Duration patience_with_peer(bool is_alive) const;
  bool meet_peer();
  Step wait_for_ring();
  Step wait_for_receive();
  Step let_credits_gather();
  Step fail_in_turn(ibv_wc_status status);
  void on_fetched(const Header& header, std::span<const std::byte> data);
  void on_refused(uint32_t sequence, Refusal refusal);
  void retire_before(uint32_t sequence);
  void complete_executed();
  void rewind(uint32_t sequence);

  std::shared_ptr<Link> link_;
  const QpRecord* peer_ = nullptr;
  uint32_t peer_status_ = 0;  // What the peer's record said when we met it; 0 before.
  uint32_t peer_qp_;
  Epoch epoch_{};

  uint32_t next_;        // The position of the first request that has not wholly left.
  uint32_t offset_ = 0;  // How much of it has.
  bool begun_ = false;
  bool in_doubt_ = false;  // It has left, with no answer to come, just as that became unsafe.
  uint32_t budget_ = 0;    // Bytes that this call of transmit() may still copy.

  // Sequence numbers of ring messages.
  uint32_t sequence_ = 0;  // The next to send.
  uint32_t executed_ = 0;  // The peer has executed those before this one...
  uint32_t answered_ = 0;  // ...and we have had its replies to those before this one.
  uint32_t fetching_ = 0;  // What the replies that carry data will add up to.

  uint32_t receives_used_ = 0;
  QpRecord::Credits credits_{};
  uint32_t withdrawals_ = 0;          // As the peer had counted them for `credits_`.
  bool has_fetched_credits_ = false;  // In this call of transmit().
  View view_;

  Backoff ring_wait_;
  Backoff receive_wait_;
  Backoff peer_wait_;
  const Presence& presence_;
};

// What a reply with `size` bytes counts for in Initiator::fetching_.
constexpr uint32_t fetch_cost(size_t size) { return static_cast<uint32_t>(size + cache_line); }

}  // namespace farwire::shm
