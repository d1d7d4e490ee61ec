#include "bare_qp.hpp"

#include <stdexcept>

#include "test_device.hpp"

namespace farwire::simulated {
namespace {

constexpr unsigned every_right = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Leaves the send queue alone, for the station to work through.
class IdleConnection final : public core::Connection {
 public:
  using Connection::Connection;

 private:
  void transmit() override {}
};

struct GivenTransport final : core::Transport {
  bool reaches(const core::Destination& /*destination*/) const override { return true; }
  Result<std::unique_ptr<core::Connection>> connect(
      core::QueuePair& qp, const core::Destination& /*destination*/) override {
    if (make) return make(*this);
    return std::make_unique<IdleConnection>(qp, this);
  }

  std::function<std::unique_ptr<core::Connection>(const core::Transport&)> make;
} transport;

}  // namespace

Instant& sim_time() {
  static Instant now;
  return now;
}

std::shared_ptr<core::Device> BareQp::shared_device() {
  static std::weak_ptr<core::Device> current;
  if (auto known = current.lock()) return known;
  sim_time() = Instant{} + 1h;
  const std::shared_ptr made =
      test::make_device({.link = Link::infiniband}, [] { return sim_time(); });
  made->add_transport(transport);
  current = made;
  return made;
}

BareQp::BareQp(const QpOptions& options)
    : options_(options),
      memory_(options.memory_bytes),
      device_(shared_device()),
      context_(must(core::Context::open(*device_))) {
  core::ProtectionDomain& domain = *must(core::ProtectionDomain::create(*context_));
  region_ =
      must(core::MemoryRegion::create(domain, memory_.data(), memory_.size(), 0, every_right));
  completions_ =
      must(core::CompletionQueue::create(*context_, 4 * queue_depth, nullptr, nullptr, 0));
  ibv_qp_init_attr initial{.send_cq = completions_,
                           .recv_cq = completions_,
                           .cap = {queue_depth, queue_depth, 2, 2},
                           .qp_type = options.type,
                           .sq_sig_all = 1};
  qp_ = must(core::QueuePair::create(domain, initial));
}

void BareQp::bring_up(const BareQp& peer, MakeConnection make) {
  transport.make = std::move(make);
  peer_key_ = peer.key();
  ibv_qp_attr wanted{.path_mtu = options_.mtu,
                     .rq_psn = options_.first_psn,
                     .sq_psn = options_.first_psn,
                     .dest_qp_num = peer.qp_number(),
                     .qp_access_flags = every_right,
                     .ah_attr = {.dlid = device_->port().lid(), .port_num = 1},
                     .max_rd_atomic = options_.reads_in_flight,
                     .max_dest_rd_atomic = options_.reads_in_flight,
                     .min_rnr_timer = 12,
                     .port_num = 1,
                     .timeout = options_.timeout,
                     .retry_cnt = 7,
                     .rnr_retry = options_.rnr_retry};
  const auto enter = [&](ibv_qp_state state, int mask, int reliable_mask) {
    wanted.qp_state = state;
    must(qp_->modify(wanted, IBV_QP_STATE | mask | (qp_->is_reliable() ? reliable_mask : 0)));
  };
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0);
  enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN,
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

// Split unevenly, so that packets straddle the seam.
std::array<ibv_sge, 2> BareQp::segments_of(Extent extent) const {
  const uint32_t head = extent.size > sizeof(uint64_t) ? extent.size / 3 : 0;
  return {{{extent.offset, head, region_->lkey},
           {uint64_t{extent.offset} + head, extent.size - head, region_->lkey}}};
}

bool BareQp::post(const Request& request) {
  auto segments = segments_of(request.local);
  ibv_send_wr posted{.wr_id = request.id,
                     .sg_list = segments.data(),
                     .num_sge = segments.size(),
                     .opcode = request.opcode,
                     .send_flags = request.fenced ? unsigned{IBV_SEND_FENCE} : 0};
  posted.imm_data = request.immediate;
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
      request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    posted.wr.atomic = {request.remote_offset, request.operands.compare_or_add,
                        request.operands.swap, peer_key_};
  } else {
    posted.wr.rdma = {request.remote_offset, peer_key_};
  }
  ibv_send_wr* failed = nullptr;
  return qp_->post_send(&posted, &failed) == 0;
}

bool BareQp::post_receive(uint64_t id, Extent extent) {
  auto segments = segments_of(extent);
  ibv_recv_wr posted{.wr_id = id, .sg_list = segments.data(), .num_sge = segments.size()};
  ibv_recv_wr* failed = nullptr;
  return qp_->post_receive(&posted, &failed) == 0;
}

void BareQp::resume_sending() { must(qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE)); }

std::optional<ibv_wc> BareQp::poll() {
  ibv_wc completion;
  if (completions_->poll(1, &completion) != 1) return std::nullopt;
  return completion;
}

}  // namespace farwire::simulated
