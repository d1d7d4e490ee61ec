#include "endpoint.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <stdexcept>

namespace bench {
namespace {

constexpr uint8_t port = 1;
constexpr int access_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

void require_zero(int code, const char* action) {
  if (code != 0) errno = code;
  require(code == 0, action);
}

// What leads a peer to this port.
ibv_ah_attr address_of_port(ibv_context* context) {
  constexpr int ipv4_gid_index = 1;
  ibv_port_attr attributes{};
  require_zero(ibv_query_port(context, port, &attributes), "ibv_query_port");
  ibv_ah_attr address{.dlid = attributes.lid, .port_num = port};
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
    address.is_global = 1;
    address.grh = {.sgid_index = ipv4_gid_index, .hop_limit = 1};
    require(ibv_query_gid(context, port, ipv4_gid_index, &address.grh.dgid) == 0, "ibv_query_gid");
  }
  return address;
}

void bring_up(ibv_qp* qp, const ibv_ah_attr& address, uint32_t remote_qp) {
  ibv_qp_attr attributes{
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = remote_qp,
      .qp_access_flags = access_rights,
      .ah_attr = address,
      .max_rd_atomic = 1,
      .max_dest_rd_atomic = 1,
      .min_rnr_timer = 12,
      .port_num = port,
      .timeout = 14,
      .retry_cnt = 7,
      .rnr_retry = 7,
  };
  const auto enter = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    require_zero(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
  };
  enter(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
  enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN |
                         IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
}

void post(ibv_qp* qp, ibv_sge data, ibv_send_wr request) {
  request.sg_list = &data;
  request.num_sge = 1;
  ibv_send_wr* refused = nullptr;
  require_zero(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

}  // namespace

ibv_context* open_first_device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  if (devices == nullptr || *devices == nullptr) throw std::runtime_error("no RDMA device");
  ibv_context* context = ibv_open_device(*devices);
  require(context != nullptr, "ibv_open_device");
  ibv_free_device_list(devices);
  return context;
}

std::span<std::byte> fresh_memory(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return {static_cast<std::byte*>(memory), size};
}

Endpoint::Endpoint(int cq_entries) : context_(open_first_device()), pd_(ibv_alloc_pd(context_)) {
  require(pd_ != nullptr, "ibv_alloc_pd");
  cq_ = ibv_create_cq(context_, cq_entries, nullptr, nullptr, 0);
  require(cq_ != nullptr, "ibv_create_cq");
  address_ = address_of_port(context_);
  const auto memory = fresh_memory(sizeof(Mailbox));
  mailbox_ = reinterpret_cast<Mailbox*>(memory.data());
  mailbox_key_ = register_memory(memory).release()->lkey;
}

Region Endpoint::try_register(std::span<std::byte> memory) const {
  return {ibv_reg_mr(pd_, memory.data(), memory.size(), access_rights), ibv_dereg_mr};
}

Region Endpoint::register_memory(std::span<std::byte> memory) const {
  Region region = try_register(memory);
  require(region != nullptr, "ibv_reg_mr");
  return region;
}

ibv_qp* Endpoint::connect(Channel peer) const {
  ibv_qp_init_attr attributes{.send_cq = cq_,
                              .recv_cq = cq_,
                              .cap = {.max_send_wr = queue_depth,
                                      .max_recv_wr = queue_depth,
                                      .max_send_sge = 1,
                                      .max_recv_sge = 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  ibv_qp* qp = ibv_create_qp(pd_, &attributes);
  require(qp != nullptr, "ibv_create_qp");
  const ibv_ah_attr address = peer.exchange(address_);
  bring_up(qp, address, peer.exchange(qp->qp_num));
  for (uint32_t slot = 0; slot < queue_depth; ++slot) post_receive(qp);
  peer.meet();
  return qp;
}

void Endpoint::send(ibv_qp* qp, RemoteBuffer message) {
  mailbox_->outgoing = message;
  post(qp, {reinterpret_cast<uintptr_t>(&mailbox_->outgoing), sizeof message, mailbox_key_},
       {.opcode = IBV_WR_SEND});
  await(sent_);
}

void Endpoint::write(ibv_qp* qp, const Region& source, RemoteBuffer target) {
  start_write(qp, source, target, 0);
  await(sent_);
}

void Endpoint::start_write(ibv_qp* qp, const Region& source, RemoteBuffer target, uint64_t id) {
  post(qp, {RemoteBuffer::of(source).address, static_cast<uint32_t>(source->length), source->lkey},
       {.wr_id = id, .opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {target.address, target.key}}});
}

RemoteBuffer Endpoint::receive(ibv_qp* qp) {
  await(received_);
  const RemoteBuffer message = mailbox_->incoming;
  post_receive(qp);
  return message;
}

void Endpoint::post_receive(ibv_qp* qp) const {
  ibv_sge data{reinterpret_cast<uintptr_t>(&mailbox_->incoming), sizeof(RemoteBuffer),
               mailbox_key_};
  ibv_recv_wr request{.sg_list = &data, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  require_zero(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
}

std::optional<ibv_wc> Endpoint::poll() const {
  ibv_wc completion;
  const int count = ibv_poll_cq(cq_, 1, &completion);
  if (count == 0) return std::nullopt;
  if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
  if (completion.status != IBV_WC_SUCCESS) {
    throw std::runtime_error(ibv_wc_status_str(completion.status));
  }
  return completion;
}

void Endpoint::await(unsigned& completions) {
  while (completions == 0) {
    if (const auto done = poll()) ++(done->opcode == IBV_WC_RECV ? received_ : sent_);
  }
  --completions;
}

}  // namespace bench
