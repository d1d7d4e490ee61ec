#include "core/qp/request_builder.hpp"

#include <algorithm>

namespace farwire::core {
namespace {

uint64_t operations_of(const Device& device, ibv_qp_type type) {
  constexpr uint64_t ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t uc = ud | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                          IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  constexpr uint64_t rc = uc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV;
  if (type != IBV_QPT_RC) return type == IBV_QPT_UC ? uc : ud;
  return device.capabilities().has_send_with_immediate
             ? rc
             : rc & ~uint64_t{IBV_QP_EX_WITH_SEND_WITH_IMM};
}

}  // namespace

Result<> check_extensions(const Device& device, const ibv_qp_init_attr_ex& wanted) {
  constexpr uint32_t known =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  if (const uint32_t others = wanted.comp_mask & ~known; others != 0) {
    return fail(EOPNOTSUPP, "the attributes {:#x} of comp_mask are not supported", others);
  }
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && wanted.create_flags != 0) {
    return fail(EOPNOTSUPP, "create_flags {:#x} are not supported", wanted.create_flags);
  }
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == 0) return {};
  if (const uint64_t others = wanted.send_ops_flags & ~operations_of(device, wanted.qp_type)) {
    return fail(EOPNOTSUPP, "such a QP lacks the operations {:#x} of send_ops_flags", others);
  }
  return {};
}

RequestBuilder::RequestBuilder(QueuePair& qp, const ibv_qp_cap& capacities)
    : qp_(qp),
      capacities_(capacities),
      slots_(nullptr, QueueMemory::Purpose::sends, std::max(capacities.max_send_wr, 1U),
             room_for_data(capacities)) {
  first_ = last_ = slot(0);
}

ibv_send_wr* RequestBuilder::slot(uint32_t position) {
  ibv_send_wr* request = &slots_.at(position);
  request->sg_list = reinterpret_cast<ibv_sge*>(request + 1);
  return request;
}

// A batch that is too long goes round the slots again, and is never posted.
ibv_send_wr* RequestBuilder::append() {
  if (count_ > slots_.depth()) refuse(ENOMEM, "the batch is longer than the send queue");
  last_->next = slot(count_ - 1);
  return last_ = last_->next;
}

void RequestBuilder::set_segments(std::span<const ibv_sge> segments) {
  if (segments.size() > capacities_.max_send_sge) {
    return refuse(EINVAL, "a request has more segments than max_send_sge");
  }
  std::ranges::copy(segments, last_->sg_list);
  last_->num_sge = static_cast<int>(segments.size());
}

void RequestBuilder::set_inline_data(std::span<const ibv_data_buf> pieces) {
  if (last_->opcode == IBV_WR_RDMA_READ || last_->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
      last_->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    return refuse(EINVAL, "a Read or an atomic cannot be inline");
  }
  auto* copy = reinterpret_cast<std::byte*>(last_->sg_list + 1);
  size_t length = 0;
  for (const ibv_data_buf& piece : pieces) {
    if (piece.length > capacities_.max_inline_data - length) {
      return refuse(EINVAL, "a request has more inline data than max_inline_data");
    }
    if (piece.length == 0) continue;
    copy_payload(copy + length, static_cast<const std::byte*>(piece.addr), piece.length);
    length += piece.length;
  }
  set_segment({.addr = as_address(copy), .length = static_cast<uint32_t>(length)});
  last_->send_flags |= IBV_SEND_INLINE;
}

}  // namespace farwire::core
