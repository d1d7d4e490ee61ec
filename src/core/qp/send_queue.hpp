#pragma once

#include <optional>
#include <string_view>

#include "core/cq/completion_queue.hpp"
#include "core/qp/held_requests.hpp"
#include "core/qp/work_queue.hpp"

namespace farwire::core {

class MemoryWindow;
class QueuePair;

// The sending half of a QP: it takes the program's requests, shows them to the QP's connection and
// completes them in order. Calls come with the QP's lock held, unless they say otherwise.
class SendQueue final : public WorkQueue<SendRequest>, Task {
 public:
  SendQueue(QueuePair& qp, ProtectionDomain& domain, const ibv_qp_init_attr& initial,
            const ibv_qp_cap& capacities);

  // For the verbs.
  int post(ibv_send_wr* requests, ibv_send_wr** failed);
  // Posts all `count` requests of a chain whose data fits the QP, or none.
  int post_together(ibv_send_wr* requests, uint32_t count);
  Result<> bind(MemoryWindow& window, const ibv_mw_bind& posted);
  // For an observer whose may_start() has changed its mind. It needs no lock.
  void start_deferred() { schedule_now(); }

  // For the QP's changes of state.
  // Before the QP changes to SQD, or stays there.
  void enter_sqd(bool announces_drain);
  void on_state_changed();
  bool is_draining() const;
  void flush();
  void reset();
  CompletionQueue& completions() const { return *completions_.get(); }
  bool signals_all() const { return signals_all_; }

  // The rest is for connections.
  uint32_t max_message() const {
    return datagram_port_ != nullptr ? datagram_port_->mtu_bytes() : limits::message_bytes;
  }
  Buffers posted_buffers_of(const SendRequest& request) const {
    return request.is_inline ? Buffers(request.segments()[0])
                             : Buffers(keys_, domain_, request.segments());
  }
  // For a transport that is about to touch them.
  Buffers buffers_of(const SendRequest& request) const {
    if (observer_ != nullptr && &request != just_posted_) [[unlikely]] {
      return vetted_buffers_of(request);
    }
    return posted_buffers_of(request);
  }
  // The local error that keeps a request from starting, or IBV_WC_SUCCESS.
  ibv_wc_status check(const SendRequest& request) const {
    if (request.forced_status != 0) [[unlikely]] {
      return static_cast<ibv_wc_status>(request.forced_status);
    }
    const bool fits = is_atomic(request.opcode) ? request.length == sizeof(uint64_t)
                                                : request.length <= max_message();
    if (!fits) return IBV_WC_LOC_LEN_ERR;
    const Right right = fetches(request.opcode) ? Right::local_write : Right::local_read;
    return posted_buffers_of(request).allow(right) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
  }

  // Requests complete in order, so these act on the oldest.
  void complete();
  void complete_lost();
  // It has begun to wait for a receive at the peer.
  void note_receiver_not_ready(uint8_t timer_code);
  // Gives it the status that it will fail with, unless it has one. The connection sees to the rest.
  void set_failure(ibv_wc_status status) { failure_ = failure_.value_or(status); }
  // The same if the request at `position` is the oldest, and says so. If it is not, those before it
  // must complete first, and the caller comes back to it then.
  bool fail_in_turn(uint32_t position, ibv_wc_status status) {
    if (position == head()) set_failure(status);
    return position == head();
  }
  // It stays set in the error state.
  std::optional<ibv_wc_status> failure() const { return failure_; }
  // With the worker's lock held too. It takes RC to ERR, and the others to SQE.
  void fail(ibv_wc_status status);

 private:
  bool finish_at_once(const ibv_send_wr& posted);
  int queue_and_transmit(ibv_send_wr* requests, ibv_send_wr** failed);
  bool has_room(uint32_t count = 1) const {
    const uint32_t unpolled =
        completions_pushed_ - completions_polled_.load(std::memory_order_relaxed);
    return size() + held_.size() + unpolled + count <= depth();
  }
  int enqueue(const ibv_send_wr& posted);
  int enqueue_observed(SendRequest& request);
  int enqueue_local(const ibv_send_wr& posted);
  void hold(LocalRequest request, uint64_t id, unsigned flags);
  [[gnu::cold]] int refuse(const ibv_send_wr& posted, int error);
  [[gnu::cold]] Buffers vetted_buffers_of(const SendRequest& request) const;
  [[gnu::cold]] void explain_failure(ibv_wc_status status);

  void report(uint64_t id, ibv_wc_status status, ibv_wc_opcode opcode, uint32_t length);
  void retire(ibv_wc_status status);
  void retire_local(ibv_wc_status status);
  void on_empty();
  bool may_take_held() const;
  bool release_held();
  bool execute_held() REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);

  QueuePair& qp_;
  Observer* observer_;
  const SendRequest* just_posted_ = nullptr;  // The observer has seen it during this very call.
  KeyView keys_;
  DomainId domain_;
  const Port* datagram_port_;  // Null unless the QP is UD.
  bool signals_all_;
  bool announces_drain_ = false;
  std::optional<ibv_wc_status> failure_;
  HeldRequests held_;
  // As on an adapter, a completion holds its slot until it is polled, so a CQ as deep as its send
  // queues cannot overflow.
  uint32_t completions_pushed_ = 0;
  CompletionQueue::PolledCount completions_polled_{0};
  Use<CompletionQueue> completions_;
};

}  // namespace farwire::core
