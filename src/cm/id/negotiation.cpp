#include "cm/id/negotiation.hpp"

#include "util/random.hpp"

namespace farwire::cm {
namespace {

constexpr uint8_t most_retries = 7;
constexpr uint8_t most_reads = core::limits::reads_in_flight;

}  // namespace

Negotiation::Negotiation()
    : ours_{.first_psn = static_cast<uint32_t>(random_bits() & 0xff'ffff),
            .queue_key = RDMA_UDP_QKEY,
            .responder_resources = most_reads,
            .initiator_depth = most_reads} {}

Result<Terms> Negotiation::offer(const rdma_cm_id& id, const rdma_conn_param* parameters) const {
  const rdma_conn_param defaults{.responder_resources = RDMA_MAX_RESP_RES,
                                 .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                 .retry_count = most_retries,
                                 .rnr_retry_count = most_retries};
  const rdma_conn_param& given = parameters != nullptr ? *parameters : defaults;
  Terms terms = ours_;
  if (given.responder_resources != RDMA_MAX_RESP_RES) {
    terms.responder_resources = given.responder_resources;
  }
  if (given.initiator_depth != RDMA_MAX_INIT_DEPTH) terms.initiator_depth = given.initiator_depth;
  if (id.qp_type != IBV_QPT_UD &&
      std::max(terms.responder_resources, terms.initiator_depth) > most_reads) {
    return fail(EINVAL, "responder_resources and initiator_depth are at most {}", most_reads);
  }
  terms.qp_number = id.qp != nullptr ? id.qp->qp_num : given.qp_num;
  terms.has_srq = id.qp != nullptr ? id.qp->srq != nullptr : given.srq != 0;
  // The request sets it for both sides.
  terms.retry_count = theirs_ ? theirs_->retry_count : std::min(given.retry_count, most_retries);
  terms.rnr_retry_count = std::min(given.rnr_retry_count, most_retries);
  terms.flow_control = given.flow_control != 0;
  terms.private_data = {static_cast<const std::byte*>(given.private_data),
                        given.private_data != nullptr ? given.private_data_len : size_t{0}};
  return terms;
}

void Negotiation::set_ours(const Terms& ours) {
  ours_ = ours;
  ours_.private_data = {};
}

void Negotiation::take_request(const Terms& theirs) {
  take_reply(theirs);
  ours_.retry_count = theirs.retry_count;
}

// This side mirrors the peer, until it has a say of its own.
void Negotiation::take_reply(const Terms& theirs) {
  theirs_ = theirs;
  theirs_->private_data = {};
  ours_.responder_resources = std::min(theirs.initiator_depth, most_reads);
  ours_.initiator_depth = std::min(theirs.responder_resources, most_reads);
}

Result<int> Negotiation::qp_attributes(const Addresses& addresses, ibv_qp_type type,
                                       ibv_qp_attr& attributes) const {
  if (auto device = addresses.open_device(); !device) return pass_on(device);
  const ibv_qp_state state = attributes.qp_state;
  const bool is_datagram = type == IBV_QPT_UD;
  const bool is_reliable = type == IBV_QPT_RC;
  if (state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
      (state != IBV_QPS_INIT && !is_datagram && !theirs_)) {
    return fail(EINVAL, "the id has no attributes for state {} yet", static_cast<int>(state));
  }
  attributes = {.qp_state = state, .port_num = core::limits::port};
  if (state == IBV_QPS_INIT) {
    attributes.qkey = ours_.queue_key;
    if (theirs_) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (theirs_ && ours_.responder_resources != 0) {
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
           (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  if (state == IBV_QPS_RTR) {
    if (is_datagram) return IBV_QP_STATE;
    attributes.ah_attr = addresses.address_vector();
    attributes.path_mtu = addresses.path().mtu;
    attributes.dest_qp_num = theirs_->qp_number;
    attributes.rq_psn = ours_.first_psn;
    attributes.max_dest_rd_atomic = ours_.responder_resources;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  // Each side names the PSN that it expects first.
  if (!is_datagram) attributes.sq_psn = theirs_->first_psn;
  if (!is_reliable) return IBV_QP_STATE | IBV_QP_SQ_PSN;
  attributes.timeout = addresses.path().ack_timeout;
  attributes.retry_cnt = ours_.retry_count;
  attributes.rnr_retry = theirs_->rnr_retry_count;
  attributes.max_rd_atomic = ours_.initiator_depth;
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

}  // namespace farwire::cm
