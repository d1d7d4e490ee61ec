#pragma once

#include <optional>
#include <vector>

#include "transport/roce/channel.hpp"
#include "transport/roce/flow.hpp"
#include "util/backoff.hpp"

namespace farwire::roce {

// The sending half of an RC or UC QP, from RTS on: InfiniBand Architecture Specification, volume 1,
// 9.7. It recovers from a loss by going back to the oldest packet that is not acknowledged.
//
// It has no socket, clock or lock. After each input, call transmit(), then read failure() and
// deadline().
class Requester {
 public:
  Requester(const Channel& channel, Flow& flow);
  ~Requester() { flow_.account(charged_, 0); }
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;

  // Sends up to about `allowance` packets, and says whether more would have let it send more.
  bool transmit(Instant now, uint32_t allowance);
  // Any response is safe.
  void on_response(Instant now, const wire::Packet& packet);
  // An early call does nothing.
  void on_deadline(Instant now);

  Instant deadline() const { return std::min(deadline_, resumes_at_); }
  bool times_out_at(Instant now) const { return now >= deadline_ && mode_ != Mode::resting; }
  // What the oldest request must fail with. From then on this object does nothing.
  std::optional<ibv_wc_status> failure() const { return sends_.failure(); }
  bool has_heard_peer() const { return has_heard_peer_; }
  bool is_waiting_for_peer() const { return highest_ != acknowledged_; }
  // Whether a packet with this PSN has left, and is not known to have arrived.
  bool is_in_flight(wire::Psn psn) const;
  // For a UC QP that leaves SQE, where to go on from.
  wire::Psn next_psn() const { return wire::Psn(sent_); }
  void continue_from(wire::Psn psn) { acknowledged_ = sent_ = highest_ = numbered_ = psn.value(); }

 private:
  enum class Mode : uint8_t {
    streaming,
    resting,  // After an RNR NAK, until the deadline.
    probing,  // One packet at a time, until the peer takes one.
  };

  // From the lowest to the highest byte that the peer has accepted under the latest key.
  struct WrittenRange {
    uint32_t key = 0;
    uint64_t begin = 0;
    uint64_t end = 0;

    bool covers(const core::SendRequest& write) const;
    void add(const core::SendRequest& request);
  };

  bool may_send_next();
  uint32_t most_fetches() const {
    return std::max<uint32_t>(channel_.qp.attributes().max_rd_atomic, 1);
  }
  uint32_t fetches_in_flight() const;
  uint32_t choose_piece(const core::SendRequest& request);
  bool number(core::SendRequest& request);
  bool is_followed_at_once() const;
  uint32_t send_data(const core::SendRequest& request, bool ends_turn);
  uint32_t send_fetch(const core::SendRequest& request);
  void note_sent(Instant now, uint32_t packets);

  bool acknowledge(Instant now, uint32_t end);
  void advance(Instant now, uint32_t end);
  void on_fetched(Instant now, uint32_t sequence, const wire::Packet& packet);
  void on_nak(Instant now, const wire::Aeth& aeth);
  void on_loss(Instant now);
  void go_back();
  void restart_timer(Instant now);
  void charge();

  const Channel& channel_;
  Flow& flow_;
  core::SendQueue& sends_;

  // Sequence numbers, whose low 24 bits are the PSN. A Read takes one for each response.
  uint32_t acknowledged_;  // The first that is not.
  uint32_t sent_;          // The next to send.
  uint32_t highest_;       // The first that has never been sent.
  uint32_t numbered_;      // The first that no request has been given.
  // Positions in the send queue.
  uint32_t next_;        // The request that sent_ belongs to.
  uint32_t unnumbered_;  // The first without sequence numbers.

  std::vector<uint32_t> fetch_ends_;  // Of the Read pieces and atomics not yet answered, in order.
  uint32_t charged_ = 0;              // To the flow.
  Mode mode_ = Mode::streaming;
  bool has_heard_peer_ = false;

  Instant deadline_ = never;
  Instant next_burst_{};
  Instant resumes_at_ = never;  // next_burst_, while something waits for it.
  Instant silent_since_{};
  uint32_t timeouts_ = 0;
  Instant ignores_losses_until_{};
  std::optional<uint32_t> last_ahead_;  // The latest response that came after a missing one.
  std::optional<std::pair<uint32_t, Instant>> timed_;  // A packet whose round trip is measured.
  Backoff receive_wait_;
  WrittenRange written_;
};

}  // namespace farwire::roce
