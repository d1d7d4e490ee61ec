#include "core/qp/queue_pair.hpp"

#include "core/qp/datagram.hpp"
#include "core/qp/explanation.hpp"
#include "core/qp/qp_creation.hpp"
#include "core/qp/qp_state.hpp"
#include "core/qp/request_builder.hpp"
#include "worker/gathering.hpp"
#include "worker/wait.hpp"

namespace farwire::core {

QueuePair::QueuePair(ProtectionDomain& domain, const ibv_qp_init_attr& initial)
    : Extensible({.context = domain.context,
                  .qp_context = initial.qp_context,
                  .pd = &domain,
                  .send_cq = initial.send_cq,
                  .recv_cq = initial.recv_cq,
                  .srq = initial.srq,
                  .state = IBV_QPS_RESET,
                  .qp_type = initial.qp_type}),
      Resource(domain.owner(), Kind::qp),
      observer_(domain.device().observer()),
      capacities_(grant(domain.device(), initial)),
      domain_id_(domain.id()),
      keys_(domain.device().keys()),
      domain_(&domain),
      sends_(*this, domain, initial, capacities_),
      receive_completions_(static_cast<CompletionQueue*>(initial.recv_cq)),
      shared_receives_(static_cast<SharedReceiveQueue*>(initial.srq)),
      receives_(domain.allocator(), initial.srq == nullptr ? capacities_.max_recv_wr : 0,
                initial.srq == nullptr ? capacities_.max_recv_sge : 0),
      serial_(domain.device().next_qp_serial()) {}

Result<QueuePair*> QueuePair::create(ProtectionDomain& domain, ibv_qp_init_attr& initial) {
  if (auto valid = check_creation(domain, initial); !valid) return pass_on(valid);
  const WorkerLock lock(domain.device().worker());
  std::unique_ptr<QueuePair> qp(new QueuePair(domain, initial));
  auto identity = domain.device().add_qp(*qp);
  if (!identity) return pass_on(identity);
  qp->handle = qp->qp_num = identity->number;
  qp->counters_ = identity->counters;
  qp->set_state(IBV_QPS_RESET);
  initial.cap = qp->capacities_;
  if (initial.cap.max_inline_data == limits::inline_bytes) domain.device().note_most_inline();
  return domain.owner().adopt(std::move(qp));
}

QueuePair::~QueuePair() {
  if (qp_num != 0) device().remove_qp(qp_num);
}

void QueuePair::add_builder() { builder_ = std::make_unique<RequestBuilder>(*this, capacities_); }

// Posting

template <class Post>
[[gnu::always_inline]] inline int QueuePair::post_and_resume(Post post) {
  int error = 0;
  {
    const Lock lock(lock_);
    error = post();
    if (!resumes_after_post_) [[likely]] {
      return error;
    }
    resumes_after_post_ = false;
  }
  resume_with_worker_lock();
  return error;
}

[[gnu::noinline]] void QueuePair::resume_with_worker_lock() {
  const WorkerLock worker(device().worker());
  {
    const Lock lock(lock_);
    if (connection_) connection_->resume();
  }
  device().worker().gathering().release_if_full();
}

[[gnu::flatten]] int QueuePair::post_send(ibv_send_wr* requests, ibv_send_wr** failed) {
  return post_and_resume([&] { return sends_.post(requests, failed); });
}

int QueuePair::post_together(ibv_send_wr* requests, uint32_t count) {
  return post_and_resume([&] { return sends_.post_together(requests, count); });
}

Result<> QueuePair::bind(MemoryWindow& window, const ibv_mw_bind& posted) {
  const Lock lock(lock_);
  return sends_.bind(window, posted);
}

[[gnu::flatten]] int QueuePair::post_receive(ibv_recv_wr* requests, ibv_recv_wr** failed) {
  const Lock lock(lock_);
  return post_chain(requests, failed, [&](const ibv_recv_wr& request) {
    if (state_ == IBV_QPS_RESET || shared_receives_) return refuse(request, EINVAL);
    if (const int error = receives_.post(request); error != 0) return refuse(request, error);
    if (observer_ != nullptr) [[unlikely]] {
      receives_.show_last(
          [&](auto& last) { observer_->on_receive_posted(*this, domain_id_, last); });
    }
    if (state_ == IBV_QPS_ERR) {
      responder_.flush();
    } else if (connection_) {
      connection_->on_receive_posted();
    }
    return 0;
  });
}

[[gnu::noinline]] int QueuePair::refuse(const ibv_recv_wr& posted, int error) {
  if (shared_receives_) {
    explain_refusal("ibv_post_recv", "the QP has an SRQ, which takes ibv_post_srq_recv");
  } else if (state_ == IBV_QPS_RESET) {
    explain_refusal("ibv_post_recv", "the QP is in RESET, and takes receives only from INIT on");
  } else if (!has_explained_refusal_.exchange(true)) {
    explain_refused_receive(device(), fmt::format("ibv_post_recv on QP {:#x}", qp_num), receives_,
                            posted);
  }
  return error;
}

void QueuePair::explain_refusal(const char* call, std::string_view cause) {
  if (!has_explained_refusal_.exchange(true)) {
    explain_call("call", "{} on QP {:#x}: {}", call, qp_num, cause);
  }
}

[[gnu::cold, gnu::noinline]] Buffers QueuePair::vet(Buffers buffers) const {
  return observer_->may_touch(*this, buffers) ? buffers : buffers.barred();
}

// States

void QueuePair::stop() {
  device().groups().detach_everywhere(*this);
  if (connection_) connection_->quiesce();
  const Lock lock(lock_);
  reset();
}

Result<> QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  bool has_stopped = false;
  auto modified = until_settled([&] {
    const WorkerLock lock(device().worker());
    auto result = modify_locked(wanted, mask);
    has_stopped = state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR;
    return result;
  });
  if (modified && has_stopped) device().wait_for_peers_of(qp_num, "ibv_modify_qp");
  return modified;
}

Result<> QueuePair::modify_locked(const ibv_qp_attr& wanted, int mask) {
  if (auto valid = check_modification(qp_type, state_, wanted, mask); !valid) return valid;
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state_;
  if (next == IBV_QPS_SQD && !device().capabilities().has_sqd)
    return device().capabilities().refuse("pause a send queue");
  if ((next == IBV_QPS_RESET || next == IBV_QPS_ERR) && connection_) connection_->quiesce();

  const Lock lock(lock_);
  if (next == IBV_QPS_RESET) {
    reset();
  } else if (next == IBV_QPS_ERR) {
    enter_error();
  } else if (next == IBV_QPS_SQD && sends_.is_draining()) {
    return fail(EBUSY, "the send queue has not drained yet");
  } else {
    if (next != IBV_QPS_RTR) {
      apply_attributes(attributes_, wanted, mask);
    } else if (auto connected = connect(wanted, mask); !connected) {
      return connected;
    }
    if (next == IBV_QPS_SQD) {
      sends_.enter_sqd((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && wanted.en_sqd_async_notify != 0);
    }
    set_state(next);
    if (connection_) connection_->on_modified();
    sends_.on_state_changed();
  }
  if ((mask & IBV_QP_STATE) != 0) state = state_;
  return {};
}

void QueuePair::set_state(ibv_qp_state next) {
  state_ = next;
  counters_->label = {qp_num, attributes_.dest_qp_num, destination_.gid,
                      static_cast<uint8_t>(qp_type), static_cast<uint8_t>(next)};
}

// The step to RTR. A failure changes nothing.
Result<> QueuePair::connect(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_attr previous = attributes_;
  apply_attributes(attributes_, wanted, mask);
  auto made = make_connection();
  if (!made) {
    attributes_ = previous;
    destination_ = {};
    return pass_on(made);
  }
  connection_ = std::move(*made);
  return {};
}

Result<std::unique_ptr<Connection>> QueuePair::make_connection() {
  if (qp_type == IBV_QPT_UD) {
    for (DatagramService* service : device().datagram_services()) {
      if (auto ready = service->expect_datagrams(); !ready) return pass_on(ready);
    }
    return make_datagram_sender(*this);
  }
  auto destination = device().resolve(attributes_.ah_attr);
  if (!destination) return pass_on(destination);
  destination_ = *destination;
  return device().connect(*this, destination_);
}

void QueuePair::reset() {
  state_ = IBV_QPS_RESET;
  connection_.reset();
  attributes_ = {};
  destination_ = {};
  set_state(IBV_QPS_RESET);
  sends_.reset();
  receives_.clear();
  responder_.reset();
  if (recv_cq != send_cq) receive_completions_->forget(qp_num);
  if (observer_ != nullptr) observer_->on_reset(*this);
}

void QueuePair::enter_send_queue_error() {
  set_state(IBV_QPS_SQE);
  sends_.flush();
  connection_->restart();
  connection_->on_modified();
}

void QueuePair::enter_error(std::optional<ibv_event_type> cause) {
  if (state_ == IBV_QPS_ERR) return;
  set_state(IBV_QPS_ERR);
  if (connection_) {
    connection_->restart();
    connection_->on_modified();
  }
  if (cause) raise(*cause);
  sends_.flush();
  responder_.flush();
  if (shared_receives_) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

[[gnu::noinline]] void QueuePair::raise(ibv_event_type event) {
  owner().raise({.element = {.qp = this}, .event_type = event}, *this);
}

void QueuePair::fail_fatally() {
  if (state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR) return;
  if (connection_) connection_->quiesce();
  const Lock lock(lock_);
  enter_error(IBV_EVENT_QP_FATAL);
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
  const Lock lock(lock_);
  attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = state = state_;
  attributes.cap = capacities_;
  attributes.sq_draining = sends_.is_draining() ? 1 : 0;
  if (qp_type == IBV_QPT_UD) attributes.path_mtu = device().port().mtu();
  initial = {.qp_context = qp_context,
             .send_cq = send_cq,
             .recv_cq = recv_cq,
             .srq = srq,
             .cap = capacities_,
             .qp_type = qp_type,
             .sq_sig_all = sends_.signals_all() ? 1 : 0};
}

}  // namespace farwire::core
