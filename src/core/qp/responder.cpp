#include "core/qp/responder.hpp"

#include "core/mr/memory_window.hpp"
#include "core/qp/explanation.hpp"
#include "core/qp/queue_pair.hpp"
#include "memory/region_access.hpp"

namespace farwire::core {

ibv_wc_status requester_status(Verdict verdict) {
  switch (verdict) {
    case Verdict::invalid_request: return IBV_WC_REM_INV_REQ_ERR;
    case Verdict::access_error: return IBV_WC_REM_ACCESS_ERR;
    case Verdict::broken_receive: return IBV_WC_REM_OP_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

uint64_t execute_atomic(Opcode opcode, std::byte* target, AtomicOperands operands) {
  const LikeDma like_dma;
  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(target));
  if (opcode == Opcode::fetch_add) return word.fetch_add(operands.compare_or_add);
  word.compare_exchange_strong(operands.compare_or_add, operands.swap);
  return operands.compare_or_add;
}

bool Responder::admit() {
  if (qp_.current_state() == IBV_QPS_RTS) [[likely]] {
    return true;
  }
  if (qp_.current_state() == IBV_QPS_RTR && qp_.qp_type != IBV_QPT_UD &&
      !std::exchange(heard_from_peer_, true)) {
    qp_.raise(IBV_EVENT_COMM_EST);
  }
  return qp_.can_receive();
}

Verdict Responder::claim_receive(uint64_t length) {
  if (!has_claim_) {
    SharedReceiveQueue* shared = qp_.shared_receives();
    has_claim_ = shared != nullptr ? shared->claim(claimed_) : qp_.receives().claim(claimed_);
    if (!has_claim_) return Verdict::no_receive;
  }
  if (length <= claimed_.length) [[likely]] {
    return Verdict::accepted;
  }
  const bool is_datagram = qp_.qp_type == IBV_QPT_UD;
  return fail_receive(IBV_WC_LOC_LEN_ERR,
                      fmt::format("the message needs at least {} bytes{}", length,
                                  is_datagram ? ", of which the first 40 are for the GRH" : ""));
}

Buffers Responder::receive_buffers() const {
  const SharedReceiveQueue* shared = qp_.shared_receives();
  const Buffers buffers(qp_.keys(), shared != nullptr ? shared->domain() : qp_.domain(),
                        std::span(claimed_.segments.data(), claimed_.segment_count));
  return qp_.observer() == nullptr ? buffers : qp_.vet(buffers);
}

Verdict Responder::place(uint32_t offset, std::span<const std::byte> payload) {
  return receive_buffers().scatter(offset, payload) ? Verdict::accepted : fail_receive();
}

[[gnu::cold, gnu::noinline]] Verdict Responder::fail_receive() {
  const SharedReceiveQueue* shared = qp_.shared_receives();
  return fail_receive(
      IBV_WC_LOC_PROT_ERR,
      why_unusable(qp_.keys(), shared != nullptr ? shared->domain() : qp_.domain(),
                   std::span(claimed_.segments).first(claimed_.segment_count), Right::local_write));
}

[[gnu::cold, gnu::noinline]] Verdict Responder::fail_receive(ibv_wc_status status,
                                                             std::string_view cause) {
  explain("completion", "QP {:#x}: a receive of {} bytes (wr_id {:#x}) failed with {}: {}",
          qp_.qp_num, claimed_.length, claimed_.id, name_of(status), cause);
  complete_in_error(status);
  qp_.enter_error();
  return status == IBV_WC_LOC_LEN_ERR ? Verdict::invalid_request : Verdict::broken_receive;
}

[[gnu::noinline]] Verdict Responder::invalidate(uint32_t key) {
  if (MemoryWindow::invalidate_for_peer(qp_, key)) return Verdict::accepted;
  fail_receive(
      IBV_WC_MW_BIND_ERR,
      fmt::format("key {:#x} is not that of a window of type 2 that this QP may invalidate", key));
  return Verdict::access_error;
}

std::optional<uint64_t> Responder::place_at_once(std::span<const std::byte> payload) {
  ReceiveQueue& receives = qp_.receives();
  if (has_claim_ || receives.empty() || qp_.observer() != nullptr || !admit()) return std::nullopt;
  const ReceiveRequest& receive = receives.front();
  if (receive.segment_count != 1 || payload.empty() || payload.size() > receive.length) {
    return std::nullopt;
  }
  const memory::AccessGuard guard;
  std::byte* memory = qp_.keys().resolve(receive.segments()[0], qp_.domain(), Right::local_write);
  if (memory == nullptr) return std::nullopt;
  copy_payload_in_order(memory, payload.data(), payload.size());
  receives.pop();
  return receive.id;
}

void Responder::deliver(const Arrival& arrival) {
  has_claim_ = false;
  complete(claimed_.id, arrival);
}

void Responder::complete(uint64_t id, const Arrival& arrival) {
  qp_.counters().count(arrival.path, host::Operation::receive, arrival.length);
  qp_.receive_completions().push(nullptr, arrival.solicited, [&](ibv_wc& completion) {
    completion = {
        .wr_id = id,
        .status = IBV_WC_SUCCESS,
        .opcode = arrival.opcode == Opcode::send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
        .byte_len = arrival.length,
        .imm_data = arrival.has_immediate || arrival.has_invalidate ? arrival.immediate : 0,
        .qp_num = qp_.qp_num,
        .src_qp = arrival.source_qp,
        .wc_flags = (arrival.has_immediate ? unsigned{IBV_WC_WITH_IMM} : 0) |
                    (arrival.has_invalidate ? unsigned{IBV_WC_WITH_INV} : 0) |
                    (arrival.has_route_header ? unsigned{IBV_WC_GRH} : 0),
        .slid = arrival.source_lid,
        .sl = arrival.service_level,
    };
  });
}

RemoteAccess Responder::judge(Opcode opcode, uint32_t key, uint64_t iova, uint64_t length) const {
  return judge_remote_access(qp_.remote_rules().access, opcode, iova, length, [&](Right right) {
    const RegionRecord* record = qp_.keys().look_up(key);
    const bool fits = record != nullptr && record->domain == qp_.domain() &&
                      record->admits(qp_.serial()) && record->allows(iova, length, right);
    return fits ? record : nullptr;
  });
}

// The receive of a Write with an immediate tells its owner why the QP is about to fail.
void Responder::fail_receive_if_denied(uint32_t key, uint64_t iova, uint64_t length) {
  if (qp_.is_reliable() &&
      judge(Opcode::write, key, iova, length).verdict == Verdict::access_error &&
      claim_receive(0) == Verdict::accepted) [[unlikely]] {
    complete_in_error(IBV_WC_LOC_ACCESS_ERR);
  }
}

// UC drops the message and carries on.
[[gnu::cold, gnu::noinline]] Verdict Responder::refuse(Verdict verdict, std::string_view cause) {
  if (qp_.is_reliable() || !std::exchange(has_explained_drop_, true)) {
    explain("peer-request", "QP {:#x} refused {}", qp_.qp_num, cause);
  }
  if (qp_.is_reliable()) {
    qp_.enter_error(verdict == Verdict::access_error ? IBV_EVENT_QP_ACCESS_ERR
                                                     : IBV_EVENT_QP_REQ_ERR);
  }
  return verdict;
}

[[gnu::cold, gnu::noinline]] Verdict Responder::refuse_access(Verdict verdict, Opcode opcode,
                                                              uint32_t key, uint64_t iova,
                                                              uint64_t length) {
  const std::string why =
      why_denied(qp_.keys(), qp_.remote_rules(), qp_.serial(), opcode, key, iova, length);
  return refuse(verdict, fmt::format("its peer's {} of {} bytes: {}", name_of(opcode), length,
                                     why.empty() ? "the memory is no longer mapped" : why));
}

[[gnu::cold, gnu::noinline]] Verdict Responder::refuse_memory(Reached start, Opcode opcode,
                                                              size_t size) {
  const uintptr_t address = as_address(start.memory);
  const std::string why = memory::why_unreachable(*start.region, {address, address + size});
  return refuse(Verdict::access_error,
                fmt::format("its peer's {}: {}", name_of(opcode),
                            why.empty() ? "the memory's mapping was changing" : why));
}

// Unreliable traffic may be dropped, so only the first drop is told, and it fails no run.
[[gnu::cold, gnu::noinline]] void Responder::drop(host::Drop cause, std::string_view words) {
  qp_.counters().count(cause);
  if (words.empty() || std::exchange(has_explained_drop_, true)) return;
  record({"drop", fmt::format("QP {:#x} dropped {}", qp_.qp_num, words), {}, false});
}

void Responder::drop(Verdict verdict) {
  if (verdict != Verdict::no_receive) return drop(host::Drop::refused, "");
  // Programs that flood an unreliable QP count on that, so it is news only under --check.
  drop(host::Drop::no_receive,
       qp_.device().settings().check ? "a message, since no receive was posted" : "");
}

Verdict Responder::reach(Opcode opcode, uint32_t key, uint64_t iova, uint64_t length,
                         Reached& target) {
  const auto [verdict, record] = judge(opcode, key, iova, length);
  if (verdict != Verdict::accepted) return refuse_access(verdict, opcode, key, iova, length);
  target = {};
  if (record == nullptr) return verdict;
  target = {as_pointer(record->address_of(iova)),
            record->is_window ? &MemoryWindow::region_behind(qp_, *record) : record};
  if (qp_.observer() != nullptr && !record->is_on_demand()) [[unlikely]] {
    if (!qp_.observer()->on_reached(qp_, *target.region, record->range_of(iova, length), opcode)) {
      return refuse_access(Verdict::access_error, opcode, key, iova, length);
    }
  }
  return verdict;
}

Verdict Responder::write(Reached target, std::span<const std::byte> payload) {
  if (payload.empty() ||
      memory::copy_to_region(*target.region, target.memory, payload.data(), payload.size())) {
    return Verdict::accepted;
  }
  return refuse_memory(target, Opcode::write, payload.size());
}

Verdict Responder::read(Reached source, std::span<std::byte> into) {
  if (into.empty() ||
      memory::copy_from_region(*source.region, into.data(), source.memory, into.size())) {
    return Verdict::accepted;
  }
  return refuse_memory(source, Opcode::read, into.size());
}

Verdict Responder::atomic(Reached word, Opcode opcode, AtomicOperands operands, uint64_t& before) {
  if (const memory::AccessGuard guard;
      memory::is_open_to_atomics(guard, *word.region, word.memory)) {
    before = execute_atomic(opcode, word.memory, operands);
    return Verdict::accepted;
  }
  return refuse_memory(word, opcode, sizeof before);
}

void Responder::receive_datagram(Arrival arrival, uint32_t queue_key, const ibv_grh* route,
                                 std::span<const std::byte> payload) {
  if (qp_.qp_type != IBV_QPT_UD || !admit()) return drop(host::Drop::not_ready, "");
  if (queue_key != qp_.attributes().qkey) {
    return drop(host::Drop::refused,
                fmt::format("a datagram from QP {:#x}: its Q_Key is {:#x}, and this QP's is {:#x}",
                            arrival.source_qp, queue_key, qp_.attributes().qkey));
  }
  Verdict verdict = claim_receive(sizeof(ibv_grh) + payload.size());
  if (verdict == Verdict::accepted) verdict = place(sizeof(ibv_grh), payload);
  if (verdict == Verdict::accepted && route != nullptr) {
    verdict = place(0, std::as_bytes(std::span(route, 1)));
  }
  if (verdict != Verdict::accepted) return drop(verdict);
  arrival.length = static_cast<uint32_t>(sizeof(ibv_grh) + payload.size());
  arrival.has_route_header = route != nullptr;
  deliver(arrival);
}

void Responder::complete_in_error(ibv_wc_status status) {
  has_claim_ = false;
  qp_.count_error(status);
  qp_.receive_completions().push(nullptr, true, [&](ibv_wc& completion) {
    completion = {
        .wr_id = claimed_.id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp_.qp_num};
  });
}

[[gnu::noinline]] void Responder::flush() {
  while (has_claim_ || qp_.receives().claim(claimed_)) complete_in_error(IBV_WC_WR_FLUSH_ERR);
}

void Responder::reset() {
  has_claim_ = false;
  heard_from_peer_ = false;
}

}  // namespace farwire::core
