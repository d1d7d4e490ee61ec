#pragma once

#include <memory>
#include <span>

#include "core/qp/queue_pair.hpp"
#include "transport/shm/direct_access.hpp"
#include "util/sequence.hpp"

namespace farwire::shm {

// The sending side of a connected QP. It performs Writes, Reads and atomics in the peer's memory
// itself where it can, and sends the rest through the ring. That includes every request which it
// expects to fail, so that the peer's own responder passes the verdict and suffers the effects,
// and every one that involves a memory window, an on-demand region or one that has lost pages.
//
// Where its own way would be a cross-memory call, it may choose the ring all the same. Such
// messages are revocable: if the peer leaves them there, it takes them back and makes the calls.
class Initiator : public core::Connection {
 public:
  Initiator(core::QueuePair& qp, const core::Transport& transport, std::shared_ptr<Link> link,
            const Presence& presence);

  const Link& link() const { return *link_; }
  uint32_t peer_qp() const { return peer_.number(); }
  // Revocable messages may be waiting, and requests behind them.
  bool is_offering() const { return offers_.is_watching(); }

  // With the worker's lock held too.
  void on_reply(const Header& header, std::span<const std::byte> body) REQUIRES(worker_lock);
  void on_link_closed() REQUIRES(worker_lock);
  // Before a request of the peer's, which may answer one of ours. On an adapter the ACK comes
  // first.
  void catch_up() {
    if (!is_oldest()) [[unlikely]] {
      complete_executed();
    }
  }

 protected:
  void set_epoch(Epoch epoch) { epoch_ = epoch; }
  // Before the QP stops, with its lock free.
  void finish_offers() REQUIRES(worker_lock);
  void start_from_oldest();
  void forget_view() { direct_.forget_view(); }

 private:
  // After `held_up`, a wait or a failure has been arranged.
  // `again` has sent nothing, but the peer has made room since.
  enum class Step : uint8_t { finished, more, again, held_up };

  std::optional<host::Path> send_at_once(std::span<const std::byte> payload, bool solicited) final;
  std::optional<host::Path> write_at_once(std::span<const std::byte> payload, uint64_t iova,
                                          uint32_t key) final;
  void transmit() final;
  std::string why_failed(const core::SendRequest& request, ibv_wc_status status) final {
    return peer_.why_failed(request, status);
  }
  std::optional<ibv_mtu> peer_mtu() final {
    return peer_.is_open() ? std::optional(static_cast<ibv_mtu>(peer_.record().path_mtu))
                           : std::nullopt;
  }

  Step advance(core::SendRequest& request);
  Step begin(core::SendRequest& request);
  Step send(core::SendRequest& request);
  Step send_long(core::SendRequest& request);
  Step access(core::SendRequest& request);
  Step write_by_ring(core::SendRequest& request, bool is_revocable);
  Step fetch_by_ring(core::SendRequest& request, bool is_revocable);

  Header next_header(Kind kind, Header::Flags flags, uint32_t length) const;
  Header header_for(const core::SendRequest& request, Kind kind, uint32_t size) const;
  template <class Fill>
  Step push(core::SendRequest& request, const Header& header, uint32_t progress, size_t body_size,
            Fill fill);

  bool ring_is_drained();
  // Many senders draw on an SRQ, so there only the owner can tell whether a receive is left.
  bool uses_credits() const { return qp().is_reliable() && !peer_.record().shares_receives; }
  bool has_credit();
  // Whether the peer will take a Send that its credits have room for. It can lose a receive's
  // region, or fail to make its end of the link.
  bool credits_hold() const {
    return link_->peer().keys().withdrawals() == withdrawals_ && link_->their_end().is_attached;
  }
  bool is_oldest() const { return next_ == qp().sends().head(); }
  void retire();

  Step settle_doubt(core::SendRequest& request);
  Step find_peer();
  Duration patience_with_peer(bool is_alive) const;
  bool meet_peer();
  Step wait_for_ring();
  Step wait_for_receive();
  Step let_credits_gather();
  Step stop_for(ibv_wc_status status);
  bool has_offers_out();
  void review_offers(Instant now) REQUIRES(worker_lock);
  bool take_back(Instant now);

  void on_fetched(const Header& header, std::span<const std::byte> data);
  void on_refused(uint32_t sequence, Refusal refusal) REQUIRES(worker_lock);
  void retire_before(uint32_t sequence);
  void complete_executed();
  void rewind(uint32_t sequence);

  std::shared_ptr<Link> link_;
  PeerQp peer_;
  RingOffers offers_;
  DirectAccess direct_;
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

  Backoff ring_wait_;
  Backoff receive_wait_;
  Backoff peer_wait_;
  const Presence& presence_;
  uint32_t offered_end_ = 0;  // The sequence number after the last revocable message.
  Timer<Initiator, &Initiator::review_offers> review_timer_{qp().device().worker(), *this};
};

// What a reply with `size` bytes counts for in Initiator::fetching_.
constexpr uint32_t fetch_cost(size_t size) { return static_cast<uint32_t>(size + cache_line); }

}  // namespace farwire::shm
