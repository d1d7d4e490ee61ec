#include "core/queue_pair.hpp"

#include <array>

#include "core/address_handle.hpp"

namespace farwire::core {
namespace {

struct OpcodeNames {
  ibv_wc_opcode completion;
  host::Operation counter;
};

// By Opcode.
constexpr std::array<OpcodeNames, 5> opcode_names{{
    {IBV_WC_SEND, host::Operation::send},
    {IBV_WC_RDMA_WRITE, host::Operation::write},
    {IBV_WC_RDMA_READ, host::Operation::read},
    {IBV_WC_COMP_SWAP, host::Operation::atomic},
    {IBV_WC_FETCH_ADD, host::Operation::atomic},
}};

const OpcodeNames& names_of(Opcode opcode) { return opcode_names[static_cast<size_t>(opcode)]; }

}  // namespace

// A plain Send or Write of one segment, with nothing ahead of it, need not enter the queue.
[[gnu::always_inline]] inline bool QueuePair::finish_at_once(const ibv_send_wr& posted) {
  const bool is_send = posted.opcode == IBV_WR_SEND;
  if ((!is_send && posted.opcode != IBV_WR_RDMA_WRITE) || posted.num_sge != 1 ||
      state_ != IBV_QPS_RTS || !sends_.empty() || !held_.empty() || !has_send_room() ||
      observer_ != nullptr) {
    return false;
  }
  const ibv_sge& segment = *posted.sg_list;
  std::optional<host::Path> path;
  {
    const memory::AccessGuard guard;
    const std::byte* memory = as_pointer(segment.addr);
    if ((posted.send_flags & IBV_SEND_INLINE) == 0) {
      memory = keys_.resolve(segment, domain_id_, Right::local_read);
    } else if (segment.length > capacities_.max_inline_data) {
      return false;
    }
    if (memory == nullptr || segment.length == 0) return false;

    const std::span payload(memory, segment.length);
    const auto& remote = posted.wr.rdma;
    path = is_send
               ? connection_->send_at_once(payload, (posted.send_flags & IBV_SEND_SOLICITED) != 0)
               : connection_->write_at_once(payload, remote.remote_addr, remote.rkey);
  }
  if (!path) return false;

  const Opcode opcode = is_send ? Opcode::send : Opcode::write;
  const uint32_t length = segment.length;
  counters_->count(*path, names_of(opcode).counter, length);
  if (signal_all_ || (posted.send_flags & IBV_SEND_SIGNALED) != 0) {
    report_send(posted.wr_id, IBV_WC_SUCCESS, names_of(opcode).completion, length);
  }
  return true;
}

[[gnu::always_inline]] inline int QueuePair::post_locked(ibv_send_wr* requests,
                                                         ibv_send_wr** failed) {
  while (requests != nullptr && finish_at_once(*requests)) *failed = requests = requests->next;
  return requests == nullptr ? 0 : queue_and_transmit(requests, failed);
}

int QueuePair::post_send(ibv_send_wr* requests, ibv_send_wr** failed) {
  const Lock lock(lock_);
  return post_locked(requests, failed);
}

[[gnu::noinline]] int QueuePair::post_together(ibv_send_wr* requests, uint32_t count) {
  const Lock lock(lock_);
  if (state_ < IBV_QPS_RTS) return refuse(*requests, EINVAL);
  if (!has_send_room(count) || (observer_ != nullptr && !observer_->has_room(*this, count))) {
    return refuse(*requests, ENOMEM);
  }
  ibv_send_wr* failed = nullptr;
  const int error = post_chain(requests, &failed, [&](const ibv_send_wr& posted) {
    SendRequest trial{};
    return is_local(posted) ? check_local(posted) : take_operation(trial, posted);
  });
  return error != 0 ? refuse(*failed, error) : post_locked(requests, &failed);
}

[[gnu::noinline]] int QueuePair::queue_and_transmit(ibv_send_wr* requests, ibv_send_wr** failed) {
  const int error =
      post_chain(requests, failed, [&](const ibv_send_wr& request) { return enqueue(request); });
  if (state_ == IBV_QPS_RTS) [[likely]] {
    connection_->on_send_posted();
  } else if (state_ != IBV_QPS_SQD) {
    flush_sends();
  }
  just_posted_ = nullptr;
  return error == 0 ? 0 : refuse(**failed, error);
}

inline int QueuePair::enqueue(const ibv_send_wr& posted) {
  if (state_ < IBV_QPS_RTS) return EINVAL;
  if (!has_send_room()) return ENOMEM;
  if (is_local(posted)) [[unlikely]] {
    return enqueue_local(posted);
  }
  if (static_cast<uint32_t>(posted.num_sge) > capacities_.max_send_sge) return EINVAL;

  SendRequest& request = sends_.at(sends_.tail());
  if (const int error = take_operation(request, posted); error != 0) return error;
  request.id = posted.wr_id;
  request.doom = 0;
  request.signalled = signal_all_ || (posted.send_flags & IBV_SEND_SIGNALED) != 0;
  request.solicited = (posted.send_flags & IBV_SEND_SOLICITED) != 0;
  // An earlier Read may have to be asked for again, through the key that is to go.
  request.fenced = (posted.send_flags & IBV_SEND_FENCE) != 0 || request.has_invalidate;
  // The flag means nothing on a Read or an atomic, and adapters ignore it there.
  request.is_inline = (posted.send_flags & IBV_SEND_INLINE) != 0 && !fetches(request.opcode);
  if (!request.is_inline) {
    take_segments(request, posted.sg_list, posted.num_sge);
  } else if (const int error = take_inline_data(request, posted); error != 0) {
    return error;
  }
  if (observer_ != nullptr) [[unlikely]] {
    return enqueue_observed(request);
  }
  if (held_.empty() && state_ != IBV_QPS_SQD) [[likely]] {
    sends_.push();
  } else {
    hold(request);
  }
  return 0;
}

[[gnu::noinline]] int QueuePair::enqueue_observed(SendRequest& request) {
  const Observer::Admission admission = observer_->on_send_posted(*this, request);
  if (admission == Observer::Admission::queue_full) return ENOMEM;
  just_posted_ = &request;
  if (admission == Observer::Admission::start && held_.empty() && state_ != IBV_QPS_SQD) {
    sends_.push();
  } else {
    hold(request);
  }
  return 0;
}

[[gnu::cold, gnu::noinline]] Buffers QueuePair::vet(Buffers buffers) const {
  return observer_->may_touch(*this, buffers) ? buffers : buffers.barred();
}

[[gnu::always_inline]] inline int QueuePair::take_operation(SendRequest& request,
                                                            const ibv_send_wr& posted) const {
  switch (posted.opcode) {
    case IBV_WR_SEND_WITH_INV:
      if (!is_reliable()) return EINVAL;
      [[fallthrough]];
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM: request.opcode = Opcode::send; break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: request.opcode = Opcode::write; break;
    case IBV_WR_RDMA_READ: request.opcode = Opcode::read; break;
    case IBV_WR_ATOMIC_CMP_AND_SWP: request.opcode = Opcode::compare_swap; break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: request.opcode = Opcode::fetch_add; break;
    case IBV_WR_TSO:
    case IBV_WR_ATOMIC_WRITE: return EOPNOTSUPP;
    default: return EINVAL;
  }
  request.has_immediate =
      posted.opcode == IBV_WR_SEND_WITH_IMM || posted.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  request.has_invalidate = posted.opcode == IBV_WR_SEND_WITH_INV;
  request.immediate = posted.imm_data;
  if (posted.opcode == IBV_WR_SEND_WITH_IMM && device().is_iwarp()) {
    return refuse_on_iwarp("add immediate data to a Send").value().code;
  }

  if (qp_type == IBV_QPT_UD) {
    const auto& to = posted.wr.ud;
    if (request.opcode != Opcode::send || to.ah == nullptr) return EINVAL;
    constexpr uint32_t use_own_key = 1U << 31;
    request.datagram = {static_cast<const AddressHandle*>(to.ah)->destination(),
                        to.remote_qpn & 0xff'ffff,
                        (to.remote_qkey & use_own_key) != 0 ? attributes_.qkey : to.remote_qkey};
    request.ticket.first = 0;
  } else if (fetches(request.opcode) && !is_reliable()) {
    return EINVAL;
  } else if (is_atomic(request.opcode)) {
    const auto& atomic = posted.wr.atomic;
    request.remote = {atomic.remote_addr, atomic.rkey, {atomic.compare_add, atomic.swap}};
  } else {
    request.remote.address = posted.wr.rdma.remote_addr;
    request.remote.key = posted.wr.rdma.rkey;
  }
  return 0;
}

int QueuePair::take_inline_data(SendRequest& request, const ibv_send_wr& posted) const {
  auto* copy = reinterpret_cast<std::byte*>(request.segment_storage() + 1);
  uint32_t length = 0;
  for (const ibv_sge& segment : std::span(posted.sg_list, static_cast<size_t>(posted.num_sge))) {
    if (segment.length > capacities_.max_inline_data - length) return EINVAL;
    if (segment.length != 0) copy_payload(copy + length, as_pointer(segment.addr), segment.length);
    length += segment.length;
  }
  *request.segment_storage() = {.addr = as_address(copy), .length = length};
  request.segment_count = 1;
  request.length = length;
  return 0;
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

inline void QueuePair::retire_send(ibv_wc_status status) {
  const SendRequest& request = sends_.front();
  if (observer_ != nullptr) [[unlikely]] {
    observer_->on_send_retired(*this, request, status);
  }
  if (request.signalled || status != IBV_WC_SUCCESS) {
    report_send(request.id, status, names_of(request.opcode).completion,
                status == IBV_WC_SUCCESS ? request.length : 0);
  }
  sends_.pop();
  if ((!held_.empty() || announces_drain_) && sends_.empty()) [[unlikely]] {
    if (status == IBV_WC_SUCCESS) on_sends_done();
  }
}

[[gnu::noinline]] void QueuePair::on_sends_done() {
  if (may_take_held()) return schedule_now();
  if (std::exchange(announces_drain_, false)) raise(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::complete_send() {
  const SendRequest& request = sends_.front();
  counters_->count(request.path, names_of(request.opcode).counter, request.length);
  retire_send(IBV_WC_SUCCESS);
}

void QueuePair::complete_lost_send() {
  counters_->count(host::Drop::unreachable);
  retire_send(IBV_WC_SUCCESS);
}

[[gnu::noinline]] void QueuePair::note_receiver_not_ready(uint8_t timer_code) {
  counters_->count(host::Trouble::rnr);
  if (observer_ != nullptr) observer_->on_receiver_not_ready(*this, timer_code);
}

void QueuePair::flush_sends() {
  announces_drain_ = false;
  while (!sends_.empty() || !held_.empty()) {
    count_error(IBV_WC_WR_FLUSH_ERR);
    if (!sends_.empty() || release_sends()) {
      retire_send(IBV_WC_WR_FLUSH_ERR);
    } else {
      retire_local(IBV_WC_WR_FLUSH_ERR);
    }
  }
}

void QueuePair::fail_send(ibv_wc_status status) {
  if (!sends_.empty()) {
    explain_failure(status);
    count_error(status);
    retire_send(status);
  }
  if (is_reliable()) return enter_error();
  set_state(IBV_QPS_SQE);
  flush_sends();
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
  flush_sends();
  responder_.flush();
  if (shared_receives_) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

[[gnu::noinline]] void QueuePair::raise(ibv_event_type event) {
  owner().raise({.element = {.qp = this}, .event_type = event}, *this);
}

}  // namespace farwire::core
