#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/qp/queue_pair.hpp"
#include "transport/iwarp/handshake.hpp"
#include "transport/iwarp/outbox.hpp"

namespace farwire::iwarp {

// The sending half of a stream. It frames the QP's requests and the answers to the peer's, one
// whole message after another, and takes the responses to its own. It has no socket, clock or lock.
class Sender {
 public:
  // To a Read or an atomic of the peer's.
  struct Answer {
    bool is_atomic;
    uint32_t sequence;       // Of a Read request.
    wire::ReadRequest read;  // What is left of it.
    wire::AtomicResponse atomic;
  };

  Sender(core::QueuePair& qp, const Agreement& agreement);

  // Frames what it can. Call it again once the outbox has been sent, until it frames nothing.
  void fill(Outbox& outbox);
  // The same for answers alone.
  void fill_answers(Outbox& outbox);
  // All that was framed has gone to TCP, which is as far as a Send or a Write needs to get.
  void on_sent() { sent_ = next_; }
  // Completes the requests that are done.
  void retire();

  // RFC 5044, 7.1.2: the responder sends nothing until it has had an FPDU.
  void release() { is_held_ = false; }
  bool is_held() const { return is_held_; }

  // Has an empty Write follow the present message. A peer checks nothing in one.
  void nudge() { wants_nudge_ = true; }

  // False if too many are waiting.
  bool owe(const Answer& answer);
  std::optional<wire::Fault> on_read_response(const wire::DdpHeader& header,
                                              std::span<const std::byte> payload);
  std::optional<wire::Fault> on_atomic_response(const wire::AtomicResponse& response);
  // Whether a header that the peer has quoted is of the oldest request.
  bool is_of_oldest(const wire::DdpHeader& header) const;

  // What the oldest request must fail with. From then on no request is framed.
  std::optional<ibv_wc_status> failure() const { return sends_.failure(); }
  // About an answer whose memory has gone. The core has put the QP in error.
  const std::optional<wire::Terminate>& lost_source() const { return lost_source_; }

 private:
  bool may_frame_request();
  void frame_ready_message(Outbox& outbox);
  void frame_request(Outbox& outbox);
  bool frame_data(Outbox& outbox, core::SendRequest& request);
  void frame_immediate(Outbox& outbox, const core::SendRequest& request);
  void frame_fetch(Outbox& outbox, core::SendRequest& request);
  void frame_answer(Outbox& outbox);
  wire::DdpHeader next_message(wire::Rdmap opcode);
  core::SendRequest* oldest_fetch();
  void finish_fetch(core::SendRequest& request);

  core::QueuePair& qp_;
  core::SendQueue& sends_;
  std::optional<wire::Rdmap> ready_to_send_;
  bool awaits_ready_response_ = false;
  bool is_held_;
  bool wants_nudge_ = false;
  uint8_t peer_depth_;
  std::array<uint32_t, wire::ddp_queue_count> sequences_{};  // The last that each queue has used.

  // Positions in the send queue.
  uint32_t sent_;  // The first that TCP does not have whole.
  uint32_t next_;  // The first that is not wholly framed.
  uint32_t offset_ = 0;
  bool is_in_request_ = false;
  bool has_lost_buffer_ = false;  // Of that request.
  uint32_t fetches_ = 0;          // Reads and atomics that await a response.
  uint32_t fetched_ = 0;          // Bytes of the oldest.

  std::vector<Answer> answers_;
  bool is_in_answer_ = false;
  bool answered_last_ = false;  // The two kinds take turns.
  std::optional<wire::Terminate> lost_source_;
};

}  // namespace farwire::iwarp
