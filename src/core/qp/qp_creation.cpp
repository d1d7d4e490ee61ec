#include "core/qp/qp_creation.hpp"

namespace farwire::core {

Result<> check_creation(const ProtectionDomain& domain, const ibv_qp_init_attr& initial) {
  switch (initial.qp_type) {
    case IBV_QPT_RC: break;
    case IBV_QPT_UC:
    case IBV_QPT_UD:
      if (!domain.device().capabilities().has_unreliable_qps)
        return domain.device().capabilities().refuse("make a UC or UD QP");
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
  const uint32_t least_inline = device.settings().strict.has(StrictRule::exact_sizes) ? 0 : 64;
  // With an SRQ those of the receives mean nothing, but must not come back smaller.
  const bool receives = initial.srq == nullptr;
  return {.max_send_wr = device.granted_depth(initial.cap.max_send_wr),
          .max_recv_wr =
              receives ? device.granted_depth(initial.cap.max_recv_wr) : initial.cap.max_recv_wr,
          .max_send_sge = std::max(initial.cap.max_send_sge, 1U),
          .max_recv_sge = std::max(initial.cap.max_recv_sge, receives ? 1U : 0U),
          .max_inline_data = std::max(initial.cap.max_inline_data, least_inline)};
}

}  // namespace farwire::core
