#pragma once

#include "core/device/address_handle.hpp"
#include "core/qp/queue_pair.hpp"

// Checks an ibv_send_wr, and turns it into a SendRequest. Each call gives 0 or an errno.
namespace farwire::core {

inline bool is_local(const ibv_send_wr& posted) {
  return posted.opcode == IBV_WR_BIND_MW || posted.opcode == IBV_WR_LOCAL_INV;
}

inline int check_local(const QueuePair& qp, const ibv_send_wr& posted) {
  if (qp.qp_type == IBV_QPT_UD) return EINVAL;
  if (posted.opcode == IBV_WR_LOCAL_INV) return 0;
  return posted.bind_mw.mw != nullptr && posted.bind_mw.mw->type == IBV_MW_TYPE_2 ? 0 : EINVAL;
}

[[gnu::always_inline]] inline int take_operation(const QueuePair& qp, SendRequest& request,
                                                 const ibv_send_wr& posted) {
  switch (posted.opcode) {
    case IBV_WR_SEND_WITH_INV:
      if (!qp.is_reliable()) return EINVAL;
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
  if (posted.opcode == IBV_WR_SEND_WITH_IMM &&
      !qp.device().capabilities().has_send_with_immediate) {
    return qp.device().capabilities().refuse("add immediate data to a Send").value().code;
  }

  if (qp.qp_type == IBV_QPT_UD) {
    const auto& to = posted.wr.ud;
    if (request.opcode != Opcode::send || to.ah == nullptr) return EINVAL;
    constexpr uint32_t use_own_key = 1U << 31;
    request.datagram = {
        static_cast<const AddressHandle*>(to.ah)->destination(), to.remote_qpn & 0xff'ffff,
        (to.remote_qkey & use_own_key) != 0 ? qp.attributes().qkey : to.remote_qkey};
    request.ticket.first = 0;
  } else if (fetches(request.opcode) && !qp.is_reliable()) {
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

inline int take_inline_data(const QueuePair& qp, SendRequest& request, const ibv_send_wr& posted) {
  auto* copy = reinterpret_cast<std::byte*>(request.segment_storage() + 1);
  uint32_t length = 0;
  for (const ibv_sge& segment : std::span(posted.sg_list, static_cast<size_t>(posted.num_sge))) {
    if (segment.length > qp.capacities().max_inline_data - length) return EINVAL;
    if (segment.length != 0) copy_payload(copy + length, as_pointer(segment.addr), segment.length);
    length += segment.length;
  }
  *request.segment_storage() = {.addr = as_address(copy), .length = length};
  request.segment_count = 1;
  request.length = length;
  return 0;
}

}  // namespace farwire::core
