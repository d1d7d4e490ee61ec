#include "cm/identifier.hpp"
#include "core/attributes.hpp"

namespace farwire::cm {
namespace {

// 0 if the peer has none that means anything here. The GRH leads to it either way.
uint16_t remote_lid(const host::PortIdentity& port, const Path& path) {
  if (port.is_ethernet) return 0;
  return path.is_remote ? port.lid_of(path.remote.ip) : port.lid;
}

}  // namespace

Result<core::ProtectionDomain*> Identifier::domain_for(ibv_pd* domain) {
  if (verbs == nullptr) return fail(EINVAL, "the id has no device: bind or resolve it first");
  if (domain == nullptr) domain = pd;
  if (domain == nullptr) domain = manager_.default_domain();
  if (domain->context != verbs) return fail(EINVAL, "the PD is not of the id's own context");
  return static_cast<core::ProtectionDomain*>(domain);
}

Result<> Identifier::create_queue(ibv_cq*& queue, ibv_comp_channel*& events, uint32_t depth) {
  if (queue != nullptr) return {};
  auto made_channel = core::CompletionChannel::create(manager_.context());
  if (!made_channel) return pass_on(made_channel);
  events = *made_channel;
  const int entries = static_cast<int>(std::clamp(depth, 1U, core::limits::completions));
  auto made = core::CompletionQueue::create(manager_.context(), entries,
                                            static_cast<rdma_cm_id*>(this), *made_channel, 0);
  return made.map([&](core::CompletionQueue* created) { queue = created; });
}

void Identifier::destroy_queue(ibv_cq*& queue, ibv_comp_channel*& events) {
  core::Context& owner = manager_.context();
  if (queue != nullptr) {
    (void)owner.destroy(*static_cast<core::CompletionQueue*>(queue), "rdma_destroy_qp");
  }
  if (events != nullptr) {
    (void)owner.destroy(*static_cast<core::CompletionChannel*>(events), "rdma_destroy_qp");
  }
  queue = nullptr;
  events = nullptr;
}

Result<> Identifier::create_qp(ibv_pd* domain, ibv_qp_init_attr& initial) {
  if (qp != nullptr) return fail(EINVAL, "the id has a QP already");
  auto chosen = domain_for(domain);
  if (!chosen) return pass_on(chosen);

  const auto made = [&]() -> Result<> {
    ibv_qp_init_attr wanted = initial;
    if (wanted.srq == nullptr) wanted.srq = srq;
    if (wanted.send_cq == nullptr) {
      if (auto ok = create_queue(send_cq, send_cq_channel, wanted.cap.max_send_wr); !ok) return ok;
      wanted.send_cq = send_cq;
    }
    if (wanted.recv_cq == nullptr) {
      auto* shared = static_cast<core::SharedReceiveQueue*>(wanted.srq);
      const uint32_t depth = shared != nullptr ? shared->query().max_wr : wanted.cap.max_recv_wr;
      if (auto ok = create_queue(recv_cq, recv_cq_channel, depth); !ok) return ok;
      wanted.recv_cq = recv_cq;
    }
    auto created = core::QueuePair::create(**chosen, wanted);
    if (!created) return pass_on(created);
    qp = *created;
    initial.cap = wanted.cap;
    const Lock lock(device().engine_lock());
    return qp->qp_type == IBV_QPT_UD ? move_qp(**created, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
                                     : move_qp(**created, {IBV_QPS_INIT});
  }();
  if (made) {
    pd = *chosen;
  } else {
    destroy_qp();
  }
  return made;
}

void Identifier::destroy_qp() {
  if (qp != nullptr) {
    std::unique_lock lock(device().engine_lock());  // Against attach_for().
    auto& doomed = *static_cast<core::QueuePair*>(std::exchange(qp, nullptr));
    managed_ = nullptr;  // The id's next QP may get the same address.
    lock.unlock();
    (void)doomed.owner().destroy(doomed, "rdma_destroy_qp");
  }
  destroy_queue(send_cq, send_cq_channel);
  destroy_queue(recv_cq, recv_cq_channel);
}

Result<> Identifier::create_srq(ibv_pd* domain, ibv_srq_init_attr& initial) {
  if (srq != nullptr) return fail(EINVAL, "the id has an SRQ already");
  auto chosen = domain_for(domain);
  if (!chosen) return pass_on(chosen);
  return core::SharedReceiveQueue::create(**chosen, initial).map([&](auto* created) {
    srq = created;
    pd = *chosen;
  });
}

void Identifier::destroy_srq() {
  if (srq == nullptr) return;
  auto& doomed = *static_cast<core::SharedReceiveQueue*>(std::exchange(srq, nullptr));
  (void)doomed.owner().destroy(doomed, "rdma_destroy_srq");
}

ibv_ah_attr Identifier::address_vector() const {
  return {.grh = {.dgid = core::to_gid(path_.remote.ip),
                  .sgid_index = core::gid_index_for(device(), path_.local.ip),
                  .hop_limit = hop_limit,
                  .traffic_class = path_.traffic_class},
          .dlid = remote_lid(device().identity(), path_),
          .is_global = 1,
          .port_num = core::limits::port};
}

Result<int> Identifier::qp_attributes(ibv_qp_attr& attributes) {
  const Lock lock(device().engine_lock());
  return qp_attributes_locked(attributes, path_.qp_type);
}

Result<int> Identifier::qp_attributes_locked(ibv_qp_attr& attributes, ibv_qp_type type) const {
  if (verbs == nullptr) return fail(EINVAL, "the id has no device: bind or resolve it first");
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
    attributes.ah_attr = address_vector();
    attributes.path_mtu = path_.mtu;
    attributes.dest_qp_num = theirs_->qp_number;
    attributes.rq_psn = ours_.first_psn;
    attributes.max_dest_rd_atomic = ours_.responder_resources;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  // Each side names the PSN that it expects first.
  if (!is_datagram) attributes.sq_psn = theirs_->first_psn;
  if (!is_reliable) return IBV_QP_STATE | IBV_QP_SQ_PSN;
  attributes.timeout = path_.ack_timeout;
  attributes.retry_cnt = ours_.retry_count;
  attributes.rnr_retry = theirs_->rnr_retry_count;
  attributes.max_rd_atomic = ours_.initiator_depth;
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

Result<> Identifier::move_qp(core::QueuePair& managed,
                             std::initializer_list<ibv_qp_state> states) const {
  for (const ibv_qp_state state : states) {
    ibv_qp_attr attributes{.qp_state = state};
    auto mask = qp_attributes_locked(attributes, managed.qp_type);
    if (!mask) return pass_on(mask);
    if (auto moved = managed.modify_locked(attributes, *mask); !moved) return moved;
  }
  return {};
}

core::QueuePair* Identifier::find(const WeakQp& wanted) const {
  core::QueuePair* found = device().find_qp(wanted.number);
  return found != nullptr && found->serial() == wanted.serial ? found : nullptr;
}

void Identifier::note_qp(uint32_t number) {
  managed_ = qp;
  connected_ = WeakQp::to(device().find_qp(number));
}

core::QueuePair* Identifier::managed_qp() const {
  core::QueuePair* found = find(connected_);
  return found == managed_ ? found : nullptr;
}

void Identifier::fail_qp() const {
  if (core::QueuePair* managed = managed_qp()) {
    (void)managed->modify_locked({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
  }
}

}  // namespace farwire::cm
