#pragma once

#include <list>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/completion_queue.hpp"
#include "core/connection.hpp"
#include "core/context.hpp"
#include "core/extensible.hpp"
#include "core/responder.hpp"
#include "core/shared_receive_queue.hpp"

namespace farwire::core {

class MemoryWindow;
class RequestBuilder;

// An RC, UC or UD queue pair. queue_pair.cpp has its data path, queue_pair_local.cpp its binds and
// local invalidations, queue_pair_words.cpp its explanations, and queue_pair_control.cpp the rest.
class QueuePair final : public Extensible<ibv_qp, ibv_qp_ex>, public Resource, Task {
 public:
  using SendQueue = WorkQueue<SendRequest>;

  // The verbs, which take their own locks.
  static Result<QueuePair*> create(ProtectionDomain& domain, ibv_qp_init_attr& initial);
  ~QueuePair() override;
  Result<> modify(const ibv_qp_attr& wanted, int mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial);
  int post_send(ibv_send_wr* requests, ibv_send_wr** failed);
  // Posts all `count` requests of a chain whose data fits the QP, or none.
  int post_together(ibv_send_wr* requests, uint32_t count);
  int post_receive(ibv_recv_wr* requests, ibv_recv_wr** failed);
  Result<> bind(MemoryWindow& window, const ibv_mw_bind& posted);

  // For ibv_wr_* posting. A QP gets its builder as it is created, or never.
  void add_builder();
  RequestBuilder* builder() const { return builder_.get(); }

  // Says why a request was not posted, unless that has been done for this QP. It needs no lock.
  void explain_refusal(const char* call, std::string_view cause);
  // For an observer whose may_start() has changed its mind. It needs no lock.
  void start_deferred() { schedule_now(); }

  // For callers that hold the engine lock and not the QP's.
  Result<> modify_locked(const ibv_qp_attr& wanted, int mask);
  bool has_unpolled_success() const {
    return receive_completions_->holds_success_of(qp_num) ||
           send_completions_->holds_success_of(qp_num);
  }
  void fail_fatally();

  // The rest is for connections, which hold the QP's lock. A change of state, attributes or
  // connection holds the engine lock too, so either lock is enough to read those.
  Mutex& lock() { return lock_; }
  ibv_qp_state current_state() const { return state_; }
  // In SQD the send queue carries on, and the QP keeps new requests out of it.
  bool can_send() const { return state_ == IBV_QPS_RTS || state_ == IBV_QPS_SQD; }
  bool can_receive() const { return state_ >= IBV_QPS_RTR && state_ <= IBV_QPS_SQE; }
  bool is_reliable() const { return qp_type == IBV_QPT_RC; }
  const ibv_qp_attr& attributes() const { return attributes_; }
  const ibv_qp_cap& capacities() const { return capacities_; }
  uint32_t max_message() const { return max_message_; }
  // Of an RC or UC QP, from RTR on.
  const Destination& destination() const { return destination_; }
  std::optional<ibv_mtu> peer_mtu() const {
    return connection_ ? connection_->peer_mtu() : std::nullopt;
  }
  Observer* observer() const { return observer_; }
  RemoteRules remote_rules() const { return {domain_id_, attributes_.qp_access_flags}; }
  // Null unless `transport` made the QP's connection.
  Connection* connection_by(const Transport& transport) const {
    return connection_ && connection_->transport() == &transport ? connection_.get() : nullptr;
  }

  const KeyView& keys() const { return keys_; }
  DomainId domain() const { return domain_id_; }
  QpSerial serial() const { return serial_; }
  host::CounterBlock& counters() const { return *counters_; }
  SendQueue& sends() { return sends_; }
  ReceiveQueue& receives() { return receives_; }
  SharedReceiveQueue* shared_receives() const { return shared_receives_.get(); }
  CompletionQueue& receive_completions() const { return *receive_completions_.get(); }
  Responder& responder() { return responder_; }

  Buffers posted_buffers_of(const SendRequest& request) const {
    return request.is_inline ? Buffers(request.segments()[0])
                             : Buffers(keys_, domain_id_, request.segments());
  }
  // For a transport that is about to touch them.
  Buffers buffers_of(const SendRequest& request) const {
    if (observer_ != nullptr && &request != just_posted_) [[unlikely]] {
      return vet(posted_buffers_of(request));
    }
    return posted_buffers_of(request);
  }
  // Bars the buffers if the observer, which must exist, objects to them.
  Buffers vet(Buffers buffers) const;
  // The local error that keeps a request from starting, or IBV_WC_SUCCESS.
  ibv_wc_status check(const SendRequest& request) const {
    if (request.doom != 0) [[unlikely]] {
      return static_cast<ibv_wc_status>(request.doom);
    }
    const bool fits = is_atomic(request.opcode) ? request.length == sizeof(uint64_t)
                                                : request.length <= max_message_;
    if (!fits) return IBV_WC_LOC_LEN_ERR;
    const Right right = fetches(request.opcode) ? Right::local_write : Right::local_read;
    return posted_buffers_of(request).allow(right) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
  }

  // Requests complete in order, so these three act on the oldest.
  void complete_send();
  void complete_lost_send();
  // The oldest request has begun to wait for a receive at the peer.
  void note_receiver_not_ready(uint8_t timer_code);
  // With the engine lock held. RC goes to ERR, the others to SQE.
  void fail_send(ibv_wc_status status);

  // With the engine lock held. `cause` is raised before anything is flushed.
  void enter_error(std::optional<ibv_event_type> cause = std::nullopt);
  void raise(ibv_event_type event);
  void count_error(ibv_wc_status status) {
    counters_->count(status == IBV_WC_WR_FLUSH_ERR ? host::Trouble::flushed
                                                   : host::Trouble::failed);
  }

 private:
  // A local request, or the bytes of a SendRequest with what follows it.
  using Held = std::variant<LocalRequest, std::vector<std::byte>>;

  QueuePair(ProtectionDomain& domain, const ibv_qp_init_attr& initial);

  bool finish_at_once(const ibv_send_wr& posted);
  int post_locked(ibv_send_wr* requests, ibv_send_wr** failed);
  int queue_and_transmit(ibv_send_wr* requests, ibv_send_wr** failed);
  bool has_send_room(uint32_t count = 1) const {
    const uint32_t unpolled =
        completions_pushed_ - completions_polled_.load(std::memory_order_relaxed);
    return sends_.size() + held_.size() + unpolled + count <= sends_.depth();
  }
  int enqueue(const ibv_send_wr& posted);
  int enqueue_observed(SendRequest& request);
  [[gnu::cold]] int refuse(const ibv_send_wr& posted, int error);
  [[gnu::cold]] int refuse(const ibv_recv_wr& posted, int error);
  [[gnu::cold]] void explain_failure(ibv_wc_status status);
  int take_operation(SendRequest& request, const ibv_send_wr& posted) const;
  int take_inline_data(SendRequest& request, const ibv_send_wr& posted) const;
  void report_send(uint64_t id, ibv_wc_status status, ibv_wc_opcode opcode, uint32_t length) {
    ++completions_pushed_;
    if (observer_ != nullptr) [[unlikely]] {
      observer_->on_send_reported(*this);
    }
    send_completions_->push(&completions_polled_, false, [&](ibv_wc& completion) {
      completion = {
          .wr_id = id, .status = status, .opcode = opcode, .byte_len = length, .qp_num = qp_num};
    });
  }
  void retire_send(ibv_wc_status status);
  void flush_sends();
  void on_sends_done();

  static bool is_local(const ibv_send_wr& posted) {
    return posted.opcode == IBV_WR_BIND_MW || posted.opcode == IBV_WR_LOCAL_INV;
  }
  int check_local(const ibv_send_wr& posted) const;
  int enqueue_local(const ibv_send_wr& posted);
  void hold(LocalRequest request, uint64_t id, unsigned flags);
  void hold(const SendRequest& request);
  bool release_sends();
  bool may_take_held() const {
    return !held_.empty() && (state_ != IBV_QPS_SQD || held_before_pause_ != 0);
  }
  void pop_held();
  bool is_draining() const { return state_ == IBV_QPS_SQD && (!sends_.empty() || may_take_held()); }
  void retire_local(ibv_wc_status status);
  bool execute_held();
  void run(Instant now) override;

  Result<> connect(const ibv_qp_attr& wanted, int mask);
  void set_state(ibv_qp_state next);
  void change_state(ibv_qp_state next, bool announces_drain);
  void reset();
  void stop() override;
  void wait_until_idle() override { wait_for_peers("ibv_destroy_qp"); }
  void wait_for_peers(const char* call);

  Mutex lock_;
  ibv_qp_state state_ = IBV_QPS_RESET;  // ibv_qp::state is only what the program last heard.
  std::unique_ptr<Connection> connection_;
  Observer* observer_;
  const SendRequest* just_posted_ = nullptr;  // The observer has seen it during this very call.
  ibv_qp_cap capacities_;
  bool signal_all_;
  bool announces_drain_ = false;
  size_t held_before_pause_ = 0;  // SQD lets these finish.
  uint32_t max_message_;
  DomainId domain_id_;
  KeyView keys_;
  host::CounterBlock* counters_ = nullptr;
  SendQueue sends_;
  // A local request waits here until `sends_` is empty, and all later requests wait behind it.
  // In SQD every new request waits here.
  std::list<Held> held_;
  // As on an adapter, a completion holds its slot until it is polled, so a CQ as deep as its send
  // queues cannot overflow.
  uint32_t completions_pushed_ = 0;
  CompletionQueue::PolledCount completions_polled_{0};
  Use<CompletionQueue> send_completions_;
  Use<CompletionQueue> receive_completions_;
  Use<SharedReceiveQueue> shared_receives_;
  ReceiveQueue receives_;
  Use<ProtectionDomain> domain_;
  QpSerial serial_;
  ibv_qp_attr attributes_{};
  Destination destination_{};
  std::atomic<bool> has_explained_refusal_{false};
  Responder responder_{*this};
  std::unique_ptr<RequestBuilder> builder_;
};

}  // namespace farwire::core
