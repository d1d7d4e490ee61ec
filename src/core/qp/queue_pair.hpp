#pragma once

#include <memory>
#include <optional>

#include "core/device/context.hpp"
#include "core/device/extensible.hpp"
#include "core/qp/connection.hpp"
#include "core/qp/responder.hpp"
#include "core/qp/send_queue.hpp"
#include "core/qp/shared_receive_queue.hpp"

namespace farwire::core {

class RequestBuilder;

// An RC, UC or UD queue pair: its state and attributes, and the parts that do its work.
class QueuePair final : public Extensible<ibv_qp, ibv_qp_ex>, public Resource {
 public:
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
  // Only the first request that a QP refuses is explained. These need no lock.
  bool has_explained_refusal() const { return has_explained_refusal_; }
  void explain_refusal(const char* call, std::string_view cause);

  // For callers that hold the worker's lock and not the QP's.
  Result<> modify_locked(const ibv_qp_attr& wanted, int mask) REQUIRES(worker_lock);
  bool has_unpolled_success() const {
    return receive_completions_->holds_success_of(qp_num) ||
           sends_.completions().holds_success_of(qp_num);
  }
  void fail_fatally() REQUIRES(worker_lock);

  // The rest is for the QP's parts, which hold its lock. A change of state, attributes or
  // connection holds the worker's lock too, so either lock is enough to read those.
  Mutex& lock() { return lock_; }
  ibv_qp_state current_state() const { return state_; }
  // In SQD the send queue carries on, and keeps new requests out.
  bool can_send() const { return state_ == IBV_QPS_RTS || state_ == IBV_QPS_SQD; }
  bool can_receive() const { return state_ >= IBV_QPS_RTR && state_ <= IBV_QPS_SQE; }
  bool is_reliable() const { return qp_type == IBV_QPT_RC; }
  const ibv_qp_attr& attributes() const { return attributes_; }
  const ibv_qp_cap& capacities() const { return capacities_; }
  // Of an RC or UC QP, from RTR on.
  const Destination& destination() const { return destination_; }
  std::optional<ibv_mtu> peer_mtu() const {
    return connection_ ? connection_->peer_mtu() : std::nullopt;
  }
  Observer* observer() const { return observer_; }
  RemoteRules remote_rules() const { return {domain_id_, attributes_.qp_access_flags}; }
  // From RTR on.
  Connection& connection() const { return *connection_; }
  // Null unless `transport` made the QP's connection.
  Connection* connection_by(const Transport& transport) const {
    return connection_ && connection_->transport() == &transport ? connection_.get() : nullptr;
  }
  const KeyView& keys() const { return keys_; }
  DomainId domain() const { return domain_id_; }
  QpSerial serial() const { return serial_; }
  host::CounterBlock& counters() const { return *counters_; }

  SendQueue& sends() { return sends_; }
  const SendQueue& sends() const { return sends_; }
  ReceiveQueue& receives() { return receives_; }
  SharedReceiveQueue* shared_receives() const { return shared_receives_.get(); }
  CompletionQueue& receive_completions() const { return *receive_completions_.get(); }
  Responder& responder() { return responder_; }

  // Bars the buffers if the observer, which must exist, objects to them.
  [[gnu::cold]] Buffers vet(Buffers buffers) const;
  // For a connection that can go on only with the worker's lock, which comes before the QP's. The
  // thread that is posting lets this one go, and takes both.
  void resume_after_post() { resumes_after_post_ = true; }

  // With the worker's lock held. `cause` is raised before anything is flushed.
  void enter_error(std::optional<ibv_event_type> cause = std::nullopt);
  void enter_send_queue_error();
  void raise(ibv_event_type event);
  void count_error(ibv_wc_status status) {
    counters_->count(status == IBV_WC_WR_FLUSH_ERR ? host::Trouble::flushed
                                                   : host::Trouble::failed);
  }

 private:
  QueuePair(ProtectionDomain& domain, const ibv_qp_init_attr& initial);

  template <class Post>
  int post_and_resume(Post post);
  void resume_with_worker_lock();
  [[gnu::cold]] int refuse(const ibv_recv_wr& posted, int error);

  Result<> connect(const ibv_qp_attr& wanted, int mask) REQUIRES(worker_lock);
  Result<std::unique_ptr<Connection>> make_connection() REQUIRES(worker_lock);
  void set_state(ibv_qp_state next);
  void reset();
  void stop() override REQUIRES(worker_lock);
  void wait_until_idle() override { device().wait_for_peers_of(qp_num, "ibv_destroy_qp"); }

  Mutex lock_;
  ibv_qp_state state_ = IBV_QPS_RESET;  // ibv_qp::state is only what the program last heard.
  bool resumes_after_post_ = false;
  std::unique_ptr<Connection> connection_;
  Observer* observer_;
  ibv_qp_cap capacities_;
  DomainId domain_id_;
  KeyView keys_;
  host::CounterBlock* counters_ = nullptr;

  Use<ProtectionDomain> domain_;
  SendQueue sends_;
  Use<CompletionQueue> receive_completions_;
  Use<SharedReceiveQueue> shared_receives_;
  ReceiveQueue receives_;

  QpSerial serial_;
  ibv_qp_attr attributes_{};
  Destination destination_{};
  std::atomic<bool> has_explained_refusal_{false};
  Responder responder_{*this};
  std::unique_ptr<RequestBuilder> builder_;
};

}  // namespace farwire::core
