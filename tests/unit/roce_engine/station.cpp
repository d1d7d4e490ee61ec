#include "station.hpp"

#include <stdexcept>

namespace farwire::roce::simulated {
namespace {

constexpr unsigned every_right = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
// As the socket's driver has them.
constexpr uint32_t packets_per_turn = 60;
constexpr Duration between_unpaced_bursts = 100us;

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

class IdleTransport final : public core::Transport {
  Result<> start(const host::Slot& /*slot*/) override { return {}; }
  bool reaches(const core::Destination& /*destination*/) const override { return true; }
  Result<std::unique_ptr<core::Connection>> connect(
      core::QueuePair& qp, const core::Destination& /*destination*/) override {
    return std::make_unique<IdleConnection>(qp, this);
  }
  Sent send_datagram(core::QueuePair& /*qp*/, core::SendRequest& /*request*/,
                     bool /*engine_locked*/) override {
    return Sent::lost;
  }
  void add_region(const core::RegionRecord& /*region*/,
                  std::span<const host::MemoryArea> /*areas*/) override {}
  std::string user_of(uint32_t /*key*/) override { return {}; }
  void remove_region(const core::RegionRecord& /*region*/) noexcept override {}
};

// Like any device, it lasts as long as the process.
core::Device& device() {
  static core::Device* const device = [] {
    core::Device* made = must(core::Device::create({.link = Link::infiniband})).release();
    made->add(*new IdleTransport);
    return made;
  }();
  return *device;
}

}  // namespace

Station::Station(const QpOptions& options, Flow& flow)
    : options_(options),
      flow_(flow),
      memory_(options.memory_bytes),
      context_(must(core::Context::open(device()))) {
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

Station::~Station() {
  session_.reset();
  context_->destroy_all();
}

void Station::connect(const Station& peer) {
  peer_key_ = peer.key();
  ibv_qp_attr wanted{.path_mtu = options_.mtu,
                     .rq_psn = options_.first_psn,
                     .sq_psn = options_.first_psn,
                     .dest_qp_num = peer.qp_number(),
                     .qp_access_flags = every_right,
                     .ah_attr = {.dlid = device().identity().lid, .port_num = 1},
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
  session_.emplace(*qp_, static_cast<PacketSink&>(*this), Route{}, flow_);
  session_->on_modified();
}

// Split unevenly, so that packets straddle the seam.
std::array<ibv_sge, 2> Station::segments_of(Extent extent) const {
  const uint32_t head = extent.size > sizeof(uint64_t) ? extent.size / 3 : 0;
  return {{{extent.offset, head, region_->lkey},
           {uint64_t{extent.offset} + head, extent.size - head, region_->lkey}}};
}

bool Station::post(const Request& request) {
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

bool Station::post_receive(uint64_t id, Extent extent) {
  auto segments = segments_of(extent);
  ibv_recv_wr posted{.wr_id = id, .sg_list = segments.data(), .num_sge = segments.size()};
  ibv_recv_wr* failed = nullptr;
  return qp_->post_receive(&posted, &failed) == 0;
}

std::optional<ibv_wc> Station::poll() {
  ibv_wc completion;
  if (completions_->poll(1, &completion) != 1) return std::nullopt;
  return completion;
}

void Station::take(Instant now, const wire::Packet& packet, bool congestion_experienced) {
  const Lock engine_lock(device().engine_lock());
  const Lock lock(qp_->lock());
  session_->on_packet(now, packet, congestion_experienced);
}

void Station::step(Instant now) {
  const Lock engine_lock(device().engine_lock());
  const Lock lock(qp_->lock());
  deadline_ = never;
  if (Requester* requester = session_->requester()) drive(now, *requester);
  session_->on_modified();
  session_->receiver().answer();
  if (session_->receiver().owes_data()) {
    deadline_ = std::min(deadline_, now + between_unpaced_bursts);
  }
}

void Station::drive(Instant now, Requester& requester) {
  if (qp_->is_reliable()) {
    requester.on_deadline(now);
    while (requester.transmit(now, std::min(flow_.allowance(), packets_per_turn)) &&
           flow_.allowance() != 0) {
    }
    deadline_ = requester.deadline();
  } else if (requester.transmit(now, packets_per_turn)) {
    deadline_ = now + between_unpaced_bursts;
  }
  if (const auto status = requester.failure()) {
    qp_->fail_send(*status);
    deadline_ = never;
  }
}

std::span<std::byte> Station::add(const Route& /*route*/, const wire::Headers& headers,
                                  size_t payload_size) {
  Bytes& packet =
      outbox_.emplace_back(headers.size() + (payload_size + 3) / 4 * 4 + wire::Packet::icrc_size);
  headers.emit(packet, payload_size);
  return std::span(packet).subspan(headers.size(), payload_size);
}

}  // namespace farwire::roce::simulated
