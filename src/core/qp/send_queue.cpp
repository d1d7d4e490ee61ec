#include "core/qp/send_queue.hpp"

#include <array>

#include "core/mr/memory_window.hpp"
#include "core/qp/explanation.hpp"
#include "core/qp/posted_request.hpp"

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

SendQueue::SendQueue(QueuePair& qp, ProtectionDomain& domain, const ibv_qp_init_attr& initial,
                     const ibv_qp_cap& capacities)
    : WorkQueue(&domain.allocator(), QueueMemory::Purpose::sends, capacities.max_send_wr,
                room_for_data(capacities)),
      Task(domain.device().worker()),
      qp_(qp),
      observer_(domain.device().observer()),
      keys_(domain.device().keys()),
      domain_(domain.id()),
      datagram_port_(initial.qp_type == IBV_QPT_UD ? &domain.device().port() : nullptr),
      signals_all_(initial.sq_sig_all != 0),
      completions_(static_cast<CompletionQueue*>(initial.send_cq)) {}

[[gnu::always_inline]] inline void SendQueue::report(uint64_t id, ibv_wc_status status,
                                                     ibv_wc_opcode opcode, uint32_t length) {
  ++completions_pushed_;
  if (observer_ != nullptr) [[unlikely]] {
    observer_->on_send_reported(qp_);
  }
  completions_->push(&completions_polled_, false, [&](ibv_wc& completion) {
    completion = {
        .wr_id = id, .status = status, .opcode = opcode, .byte_len = length, .qp_num = qp_.qp_num};
  });
}

// Posting

// A plain Send or Write of one segment, with nothing ahead of it, need not enter the queue.
[[gnu::always_inline]] inline bool SendQueue::finish_at_once(const ibv_send_wr& posted) {
  const bool is_send = posted.opcode == IBV_WR_SEND;
  if ((!is_send && posted.opcode != IBV_WR_RDMA_WRITE) || posted.num_sge != 1 ||
      qp_.current_state() != IBV_QPS_RTS || !empty() || !held_.empty() || !has_room() ||
      observer_ != nullptr) {
    return false;
  }
  const ibv_sge& segment = *posted.sg_list;
  std::optional<host::Path> path;
  {
    const memory::AccessGuard guard;
    const std::byte* memory = as_pointer(segment.addr);
    if ((posted.send_flags & IBV_SEND_INLINE) == 0) {
      memory = keys_.resolve(segment, domain_, Right::local_read);
    } else if (segment.length > qp_.capacities().max_inline_data) {
      return false;
    }
    if (memory == nullptr || segment.length == 0) return false;

    const std::span payload(memory, segment.length);
    const auto& remote = posted.wr.rdma;
    path = is_send ? qp_.connection().send_at_once(payload,
                                                   (posted.send_flags & IBV_SEND_SOLICITED) != 0)
                   : qp_.connection().write_at_once(payload, remote.remote_addr, remote.rkey);
  }
  if (!path) return false;

  const Opcode opcode = is_send ? Opcode::send : Opcode::write;
  const uint32_t length = segment.length;
  qp_.counters().count(*path, names_of(opcode).counter, length);
  if (signals_all_ || (posted.send_flags & IBV_SEND_SIGNALED) != 0) {
    report(posted.wr_id, IBV_WC_SUCCESS, names_of(opcode).completion, length);
  }
  return true;
}

int SendQueue::post(ibv_send_wr* requests, ibv_send_wr** failed) {
  while (requests != nullptr && finish_at_once(*requests)) *failed = requests = requests->next;
  return requests == nullptr ? 0 : queue_and_transmit(requests, failed);
}

[[gnu::noinline]] int SendQueue::post_together(ibv_send_wr* requests, uint32_t count) {
  if (qp_.current_state() < IBV_QPS_RTS) return refuse(*requests, EINVAL);
  if (!has_room(count) || (observer_ != nullptr && !observer_->has_room(qp_, count))) {
    return refuse(*requests, ENOMEM);
  }
  ibv_send_wr* failed = nullptr;
  const int error = post_chain(requests, &failed, [&](const ibv_send_wr& posted) {
    SendRequest trial{};
    return is_local(posted) ? check_local(qp_, posted) : take_operation(qp_, trial, posted);
  });
  return error != 0 ? refuse(*failed, error) : post(requests, &failed);
}

[[gnu::noinline]] int SendQueue::queue_and_transmit(ibv_send_wr* requests, ibv_send_wr** failed) {
  const int error =
      post_chain(requests, failed, [&](const ibv_send_wr& request) { return enqueue(request); });
  if (qp_.current_state() == IBV_QPS_RTS) [[likely]] {
    qp_.connection().on_send_posted();
  } else if (qp_.current_state() != IBV_QPS_SQD) {
    flush();
  }
  just_posted_ = nullptr;
  return error == 0 ? 0 : refuse(**failed, error);
}

inline int SendQueue::enqueue(const ibv_send_wr& posted) {
  if (qp_.current_state() < IBV_QPS_RTS) return EINVAL;
  if (!has_room()) return ENOMEM;
  if (is_local(posted)) [[unlikely]] {
    return enqueue_local(posted);
  }
  if (static_cast<uint32_t>(posted.num_sge) > qp_.capacities().max_send_sge) return EINVAL;

  SendRequest& request = at(tail());
  if (const int error = take_operation(qp_, request, posted); error != 0) return error;
  request.id = posted.wr_id;
  request.forced_status = 0;
  request.signalled = signals_all_ || (posted.send_flags & IBV_SEND_SIGNALED) != 0;
  request.solicited = (posted.send_flags & IBV_SEND_SOLICITED) != 0;
  // An earlier Read may have to be asked for again, through the key that is to go.
  request.fenced = (posted.send_flags & IBV_SEND_FENCE) != 0 || request.has_invalidate;
  // The flag means nothing on a Read or an atomic, and adapters ignore it there.
  request.is_inline = (posted.send_flags & IBV_SEND_INLINE) != 0 && !fetches(request.opcode);
  if (!request.is_inline) {
    take_segments(request, posted.sg_list, posted.num_sge);
  } else if (const int error = take_inline_data(qp_, request, posted); error != 0) {
    return error;
  }
  if (observer_ != nullptr) [[unlikely]] {
    return enqueue_observed(request);
  }
  if (held_.empty() && qp_.current_state() != IBV_QPS_SQD) [[likely]] {
    push();
  } else {
    held_.push(request);
  }
  return 0;
}

[[gnu::noinline]] int SendQueue::enqueue_observed(SendRequest& request) {
  const Observer::Admission admission = observer_->on_send_posted(qp_, request);
  if (admission == Observer::Admission::queue_full) return ENOMEM;
  just_posted_ = &request;
  if (admission == Observer::Admission::start && held_.empty() &&
      qp_.current_state() != IBV_QPS_SQD) {
    push();
  } else {
    held_.push(request);
  }
  return 0;
}

Result<> SendQueue::bind(MemoryWindow& window, const ibv_mw_bind& posted) {
  if (qp_.current_state() < IBV_QPS_RTS) return farwire::fail(EINVAL, "the QP has not reached RTS");
  if (!has_room()) return farwire::fail(ENOMEM, "the send queue is full");
  if (window.type != IBV_MW_TYPE_1)
    return farwire::fail(EINVAL, "type 2 is bound by IBV_WR_BIND_MW");
  if (qp_.qp_type == IBV_QPT_UD) return farwire::fail(EINVAL, "a UD QP cannot bind a window");
  const LocalRequest request = window.request_to_bind(posted.bind_info, 0);
  hold(request, posted.wr_id, posted.send_flags);
  window.rkey = request.key;
  if (!qp_.can_send()) flush();
  return {};
}

[[gnu::noinline]] int SendQueue::enqueue_local(const ibv_send_wr& posted) {
  if (const int error = check_local(qp_, posted); error != 0) return error;
  const auto& bind = posted.bind_mw;
  hold(posted.opcode == IBV_WR_LOCAL_INV
           ? LocalRequest{.key = posted.invalidate_rkey}
           : static_cast<const MemoryWindow*>(bind.mw)->request_to_bind(bind.bind_info, bind.rkey),
       posted.wr_id, posted.send_flags);
  return 0;
}

void SendQueue::hold(LocalRequest request, uint64_t id, unsigned flags) {
  request.id = id;
  request.signalled = signals_all_ || (flags & IBV_SEND_SIGNALED) != 0;
  held_.push(request);
  if (empty()) schedule_now();
}

[[gnu::noinline]] int SendQueue::refuse(const ibv_send_wr& posted, int error) {
  if (error != EOPNOTSUPP && !qp_.has_explained_refusal()) {
    qp_.explain_refusal("ibv_post_send", why_refused(qp_, posted, error));
  }
  return error;
}

[[gnu::noinline]] Buffers SendQueue::vetted_buffers_of(const SendRequest& request) const {
  return qp_.vet(posted_buffers_of(request));
}

// Completing

inline void SendQueue::retire(ibv_wc_status status) {
  const SendRequest& request = front();
  if (observer_ != nullptr) [[unlikely]] {
    observer_->on_send_retired(qp_, request, status);
  }
  if (request.signalled || status != IBV_WC_SUCCESS) {
    report(request.id, status, names_of(request.opcode).completion,
           status == IBV_WC_SUCCESS ? request.length : 0);
  }
  pop();
  if ((!held_.empty() || announces_drain_) && empty()) [[unlikely]] {
    if (status == IBV_WC_SUCCESS) on_empty();
  }
}

[[gnu::noinline]] void SendQueue::on_empty() {
  if (may_take_held()) return schedule_now();
  if (std::exchange(announces_drain_, false)) qp_.raise(IBV_EVENT_SQ_DRAINED);
}

void SendQueue::complete() {
  const SendRequest& request = front();
  qp_.counters().count(request.path, names_of(request.opcode).counter, request.length);
  retire(IBV_WC_SUCCESS);
}

void SendQueue::complete_lost() {
  qp_.counters().count(host::Drop::unreachable);
  retire(IBV_WC_SUCCESS);
}

[[gnu::noinline]] void SendQueue::note_receiver_not_ready(uint8_t timer_code) {
  qp_.counters().count(host::Trouble::rnr);
  if (observer_ != nullptr) observer_->on_receiver_not_ready(qp_, timer_code);
}

void SendQueue::flush() {
  announces_drain_ = false;
  while (!empty() || !held_.empty()) {
    qp_.count_error(IBV_WC_WR_FLUSH_ERR);
    if (!empty() || release_held()) {
      retire(IBV_WC_WR_FLUSH_ERR);
    } else {
      retire_local(IBV_WC_WR_FLUSH_ERR);
    }
  }
}

// An observer that forces a status says why itself.
void SendQueue::explain_failure(ibv_wc_status status) {
  const SendRequest& request = front();
  if (request.forced_status != 0) return;
  std::string cause = qp_.connection().why_failed(request, status);
  if (cause.empty()) cause = why_failed(qp_, request, status);
  record({"completion",
          fmt::format("QP {:#x}: a {} failed with {}: {}", qp_.qp_num,
                      describe(request.opcode, request.length, request.id), name_of(status), cause),
          observer_ != nullptr ? observer_->trace_oldest(qp_) : std::vector<Trace>()});
}

void SendQueue::fail(ibv_wc_status status) {
  if (!empty()) {
    explain_failure(status);
    qp_.count_error(status);
    retire(status);
  }
  if (qp_.is_reliable()) return qp_.enter_error();
  failure_.reset();
  qp_.enter_send_queue_error();
}

// Held requests. A bind or a local invalidation is executed under the worker's lock once all
// earlier requests have completed, and then lets the later ones in. What was posted in SQD takes
// that way too.

bool SendQueue::may_take_held() const {
  return !held_.empty() &&
         (qp_.current_state() != IBV_QPS_SQD || held_.has_some_from_before_pause());
}

// Lets in what comes before the next local request. Says whether there was any.
bool SendQueue::release_held() {
  const uint32_t before = tail();
  for (; may_take_held() && held_.front_local() == nullptr; push()) held_.pop_into(at(tail()));
  return tail() != before;
}

void SendQueue::retire_local(ibv_wc_status status) {
  const auto& request = *held_.front_local();
  if (request.signalled || status != IBV_WC_SUCCESS) {
    report(request.id, status, request.binding ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV, 0);
  }
  held_.pop();
}

// False if the oldest request has failed.
bool SendQueue::execute_held() {
  const Lock lock(qp_.lock());
  if (observer_ != nullptr && !observer_->may_start(qp_)) return true;
  while (may_take_held() && empty()) {
    if (const auto* local = held_.front_local()) {
      if (!MemoryWindow::execute(qp_, *local)) return false;
      retire_local(IBV_WC_SUCCESS);
    }
    if (release_held()) qp_.connection().on_sends_released();
  }
  if (announces_drain_ && empty()) on_empty();
  return true;
}

void SendQueue::run(Instant /*now*/) {
  if (!qp_.can_send() || execute_held()) return;
  if (qp_.is_reliable()) qp_.connection().quiesce();
  const Lock lock(qp_.lock());
  if (!qp_.can_send()) return;  // Something that arrived meanwhile has flushed the request.
  const auto& request = *held_.front_local();
  explain("completion", "QP {:#x}: {} (wr_id {:#x}) failed with IBV_WC_MW_BIND_ERR: {}", qp_.qp_num,
          request.binding ? "a bind" : "an invalidation", request.id,
          request.binding ? "it needs a free window, and a range and rights within a region of the "
                            "same PD that has IBV_ACCESS_MW_BIND"
                          : "the key is not that of a window of type 2 in the QP's PD");
  qp_.count_error(IBV_WC_MW_BIND_ERR);
  retire_local(IBV_WC_MW_BIND_ERR);
  fail(IBV_WC_MW_BIND_ERR);
}

// Changes of state

void SendQueue::enter_sqd(bool announces_drain) {
  if (qp_.current_state() == IBV_QPS_RTS) held_.mark_pause();
  announces_drain_ = announces_drain;
}

void SendQueue::on_state_changed() {
  if (qp_.current_state() != IBV_QPS_SQD) announces_drain_ = false;
  if (empty()) on_empty();
}

bool SendQueue::is_draining() const {
  return qp_.current_state() == IBV_QPS_SQD && (!empty() || may_take_held());
}

void SendQueue::reset() {
  clear();
  held_ = {};
  announces_drain_ = false;
  failure_.reset();
  completions_->forget(qp_.qp_num);
  completions_pushed_ = completions_polled_;
}

}  // namespace farwire::core
