#include "base/backoff.hpp"
#include "core/attributes.hpp"
#include "core/datagram.hpp"
#include "core/qp_state.hpp"
#include "core/queue_pair.hpp"
#include "core/request_builder.hpp"

namespace farwire::core {
namespace {

Result<> check_creation(const ProtectionDomain& domain, const ibv_qp_init_attr& initial) {
  switch (initial.qp_type) {
    case IBV_QPT_RC: break;
    case IBV_QPT_UC:
    case IBV_QPT_UD:
      if (domain.device().is_iwarp()) return refuse_on_iwarp("make a UC or UD QP");
      break;
    case IBV_QPT_RAW_PACKET:
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV:
    case IBV_QPT_DRIVER: return fail(EOPNOTSUPP, "only RC, UC and UD QPs are supported");
    default: return fail(EINVAL, "unknown QP type {}", static_cast<int>(initial.qp_type));
  }
  if (initial.send_cq == nullptr || initial.recv_cq == nullptr) {
    return fail(EINVAL, "a QP needs both a send CQ and a receive CQ");
  }
  if (initial.send_cq->context != domain.context || initial.recv_cq->context != domain.context ||
      (initial.srq != nullptr && initial.srq->context != domain.context)) {
    return fail(EINVAL, "the PD, the CQs and the SRQ of a QP must belong to one context");
  }

  struct Size {
    const char* name;
    uint32_t wanted;
    uint32_t limit;
  };
  const bool receives = initial.srq == nullptr;
  for (const Size& size : {
           Size{"max_send_wr", initial.cap.max_send_wr, limits::queue_depth},
           Size{"max_send_sge", initial.cap.max_send_sge, limits::segments},
           Size{"max_inline_data", initial.cap.max_inline_data, limits::inline_bytes},
           Size{"max_recv_wr", receives ? initial.cap.max_recv_wr : 0, limits::queue_depth},
           Size{"max_recv_sge", receives ? initial.cap.max_recv_sge : 0, limits::segments},
       }) {
    if (size.wanted > size.limit) {
      Failure failure =
          fail(EINVAL, "{} {} is over the limit of {}", size.name, size.wanted, size.limit);
      // Nothing tells the limit on inline data, so programs find it by trying.
      failure.value().is_expected =
          size.limit == limits::inline_bytes && domain.device().has_granted_most_inline();
      return failure;
    }
  }
  return {};
}

ibv_qp_cap grant(const Device& device, const ibv_qp_init_attr& initial) {
  // Adapters always have room for a little inline data, and programs come to rely on it.
  const uint32_t least_inline = device.settings().strict ? 0 : 64;
  const bool receives = initial.srq == nullptr;
  return {.max_send_wr = device.granted_depth(initial.cap.max_send_wr),
          .max_recv_wr = receives ? device.granted_depth(initial.cap.max_recv_wr) : 0,
          .max_send_sge = std::max(initial.cap.max_send_sge, 1U),
          .max_recv_sge = receives ? std::max(initial.cap.max_recv_sge, 1U) : 0,
          .max_inline_data = std::max(initial.cap.max_inline_data, least_inline)};
}

}  // namespace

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
      Task(domain.device().progress()),
      observer_(domain.device().observer()),
      capacities_(grant(domain.device(), initial)),
      signal_all_(initial.sq_sig_all != 0),
      max_message_(initial.qp_type == IBV_QPT_UD ? domain.device().identity().mtu
                                                 : limits::message_bytes),
      domain_id_(domain.id()),
      keys_(domain.device().keys()),
      sends_(&domain.allocator(), QueueMemory::Purpose::sends, capacities_.max_send_wr,
             room_for_data(capacities_)),
      send_completions_(static_cast<CompletionQueue*>(initial.send_cq)),
      receive_completions_(static_cast<CompletionQueue*>(initial.recv_cq)),
      shared_receives_(static_cast<SharedReceiveQueue*>(initial.srq)),
      receives_(domain.allocator(), capacities_.max_recv_wr, capacities_.max_recv_sge),
      domain_(&domain),
      serial_(domain.device().next_qp_serial()) {}

Result<QueuePair*> QueuePair::create(ProtectionDomain& domain, ibv_qp_init_attr& initial) {
  if (auto valid = check_creation(domain, initial); !valid) return pass_on(valid);
  const Lock lock(domain.device().engine_lock());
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

void QueuePair::stop() {
  device().groups().detach_everywhere(*this);
  if (connection_) connection_->quiesce();
  const Lock lock(lock_);
  reset();
}

Result<> QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  std::unique_lock lock(device().engine_lock());
  auto modified = modify_locked(wanted, mask);
  const bool has_stopped = state_ == IBV_QPS_RESET || state_ == IBV_QPS_ERR;
  lock.unlock();
  if (modified && has_stopped) wait_for_peers("ibv_modify_qp");
  return modified;
}

void QueuePair::wait_for_peers(const char* call) {
  for (Transport* transport : device().transports()) {
    wait_out(call, [&] {
      const Lock lock(device().engine_lock());
      return transport->fence_qp(qp_num);
    });
  }
}

Result<> QueuePair::modify_locked(const ibv_qp_attr& wanted, int mask) {
  if (auto valid = check_modification(qp_type, state_, wanted, mask); !valid) return valid;
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state_;
  if (next == IBV_QPS_SQD && device().is_iwarp()) return refuse_on_iwarp("pause a send queue");
  if ((next == IBV_QPS_RESET || next == IBV_QPS_ERR) && connection_) connection_->quiesce();

  const Lock lock(lock_);
  if (next == IBV_QPS_RESET) {
    reset();
  } else if (next == IBV_QPS_ERR) {
    enter_error();
  } else if (next == IBV_QPS_SQD && is_draining()) {
    return fail(EBUSY, "the send queue has not drained yet");
  } else {
    if (next != IBV_QPS_RTR) {
      apply_attributes(attributes_, wanted, mask);
    } else if (auto connected = connect(wanted, mask); !connected) {
      return connected;
    }
    change_state(next, (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && wanted.en_sqd_async_notify != 0);
  }
  if ((mask & IBV_QP_STATE) != 0) state = state_;
  return {};
}

void QueuePair::set_state(ibv_qp_state next) {
  state_ = next;
  counters_->label = {qp_num, attributes_.dest_qp_num, destination_.gid,
                      static_cast<uint8_t>(qp_type), static_cast<uint8_t>(next)};
}

void QueuePair::change_state(ibv_qp_state next, bool announces_drain) {
  held_before_pause_ = state_ == IBV_QPS_RTS && next == IBV_QPS_SQD ? held_.size() : 0;
  set_state(next);
  announces_drain_ = announces_drain;
  if (connection_) connection_->on_modified();
  if (sends_.empty()) on_sends_done();
}

// The step to RTR. A failure changes nothing.
Result<> QueuePair::connect(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_attr previous = attributes_;
  apply_attributes(attributes_, wanted, mask);
  auto made = [&]() -> Result<std::unique_ptr<Connection>> {
    if (qp_type == IBV_QPT_UD) {
      for (Transport* transport : device().transports()) transport->expect_datagrams();
      return make_datagram_sender(*this);
    }
    auto destination = device().resolve(wanted.ah_attr);
    if (!destination) return pass_on(destination);
    destination_ = *destination;
    if (Transport* transport = device().transport_to(*destination)) {
      return transport->connect(*this, *destination);
    }
    return make_dead_end(*this, device().why_unreachable(*destination));
  }();
  if (!made) {
    attributes_ = previous;
    destination_ = {};
    return pass_on(made);
  }
  connection_ = std::move(*made);
  return {};
}

void QueuePair::reset() {
  state_ = IBV_QPS_RESET;
  connection_.reset();
  attributes_ = {};
  destination_ = {};
  set_state(IBV_QPS_RESET);
  sends_.clear();
  held_.clear();
  announces_drain_ = false;
  receives_.clear();
  responder_.reset();
  send_completions_->forget(qp_num);
  if (recv_cq != send_cq) receive_completions_->forget(qp_num);
  completions_pushed_ = completions_polled_;
  if (observer_ != nullptr) observer_->on_reset(*this);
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
  attributes.sq_draining = is_draining() ? 1 : 0;
  if (qp_type == IBV_QPT_UD) attributes.path_mtu = port_mtu(device());
  initial = {.qp_context = qp_context,
             .send_cq = send_cq,
             .recv_cq = recv_cq,
             .srq = srq,
             .cap = capacities_,
             .qp_type = qp_type,
             .sq_sig_all = signal_all_ ? 1 : 0};
}

}  // namespace farwire::core
