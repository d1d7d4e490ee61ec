#include "harness/verbs.hpp"

#include <arpa/inet.h>

#include <ostream>
#include <utility>

#include "harness/iwarp.hpp"

void PrintTo(ibv_wc_status status, std::ostream* out) { *out << ibv_wc_status_str(status); }

void PrintTo(ibv_event_type type, std::ostream* out) { *out << ibv_event_type_str(type); }

namespace behaviour {
namespace {

// Every connection soon crosses the 24-bit wrap.
constexpr uint32_t first_psn = 0xff'fffd;

Owned<ibv_srq> make_srq(ibv_pd* pd, const Settings& settings) {
  if (!settings.srq) return nullptr;
  ibv_srq_init_attr init{.attr = {.max_wr = settings.depth, .max_sge = max_sges}};
  return own(ibv_create_srq(pd, &init));
}

ibv_recv_wr receive_request(Sges& into, uint64_t id) {
  return {.wr_id = id, .sg_list = into.data(), .num_sge = static_cast<int>(into.size())};
}

// ibv_modify_qp(3) has this table.
int required_attributes(ibv_qp_state state, ibv_qp_type type) {
  const bool datagram = type == IBV_QPT_UD;
  const bool reliable = type == IBV_QPT_RC;
  if (state == IBV_QPS_INIT) {
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  if (state == IBV_QPS_RTR) {
    return (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
           (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  return IBV_QP_SQ_PSN | (reliable ? retries | IBV_QP_MAX_QP_RD_ATOMIC : 0);
}

ibv_wc outcome_of(const Qp& qp, const Wr& request, Here here) {
  qp.post(request, here);
  ibv_wc completion = next_completion(qp.get()->send_cq, here);
  if (on_iwarp() && completion.status == IBV_WC_SUCCESS &&
      (completion.opcode == IBV_WC_SEND || completion.opcode == IBV_WC_RDMA_WRITE)) {
    completion.status = iwarp::verdict_of_peer(qp, here);
  }
  return completion;
}

}  // namespace

Region::Region(ibv_pd* pd, size_t size, unsigned access, Here here)
    : pages_(size),
      bytes_(pages_.bytes()),
      iova_(reinterpret_cast<uintptr_t>(bytes_.data())),
      mr_(own(ibv_reg_mr(pd, bytes_.data(), size, access), here)) {}

Region::Region(ibv_pd* pd, Bytes bytes, unsigned access, std::optional<uint64_t> iova, Here here)
    : pages_(0),
      bytes_(bytes),
      iova_((access & IBV_ACCESS_ZERO_BASED) != 0
                ? 0
                : iova.value_or(reinterpret_cast<uintptr_t>(bytes.data()))),
      mr_(own(iova ? ibv_reg_mr_iova(pd, bytes.data(), bytes.size(), *iova, access)
                   : ibv_reg_mr(pd, bytes.data(), bytes.size(), access),
              here)) {}

Bytes Region::bytes(size_t offset, size_t size) const { return bytes_.subspan(offset, size); }

ibv_sge Region::sge(size_t offset, size_t size) const {
  return {iova_ + offset, static_cast<uint32_t>(bytes(offset, size).size()), mr_->lkey};
}

Wr::Wr(ibv_wr_opcode opcode, Sges sges) : sges_(std::move(sges)) {
  wr_.opcode = opcode;
  wr_.send_flags = IBV_SEND_SIGNALED;
}

Wr Wr::send(const Sges& from) { return {IBV_WR_SEND, from}; }

Wr Wr::write(const Sges& from, Remote to) {
  Wr request(IBV_WR_RDMA_WRITE, from);
  request.wr_.wr.rdma = {to.address, to.rkey};
  return request;
}

Wr Wr::read(const Sges& into, Remote from) {
  Wr request(IBV_WR_RDMA_READ, into);
  request.wr_.wr.rdma = {from.address, from.rkey};
  return request;
}

Wr Wr::fetch_add(ibv_sge old, Remote word, uint64_t addend) {
  Wr request(IBV_WR_ATOMIC_FETCH_AND_ADD, {old});
  request.wr_.wr.atomic = {word.address, addend, 0, word.rkey};
  return request;
}

Wr Wr::compare_swap(ibv_sge old, Remote word, uint64_t expected, uint64_t desired) {
  Wr request(IBV_WR_ATOMIC_CMP_AND_SWP, {old});
  request.wr_.wr.atomic = {word.address, expected, desired, word.rkey};
  return request;
}

Wr& Wr::id(uint64_t value) {
  wr_.wr_id = value;
  return *this;
}

Wr& Wr::immediate(uint32_t value) {
  wr_.opcode = wr_.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
  wr_.imm_data = htonl(value);
  return *this;
}

Wr& Wr::with(ibv_send_flags flag) {
  wr_.send_flags |= flag;
  return *this;
}

Wr& Wr::unsignalled() {
  wr_.send_flags &= ~IBV_SEND_SIGNALED;
  return *this;
}

Wr& Wr::to(ibv_ah* ah, uint32_t qp_number, uint32_t qkey) {
  wr_.wr.ud = {ah, qp_number, qkey};
  return *this;
}

ibv_send_wr* Wr::raw() {
  wr_.sg_list = sges_.data();
  wr_.num_sge = static_cast<int>(sges_.size());
  return &wr_;
}

Node::Node(const Settings& chosen)
    : settings(chosen),
      context(own(open_device())),
      pd(own(ibv_alloc_pd(context.get()))),
      channel(own(ibv_create_comp_channel(context.get()))),
      cq(own(ibv_create_cq(context.get(), settings.cq_entries, this, channel.get(), 0))),
      srq(make_srq(pd.get(), settings)),
      buffer(pd.get(), settings.buffer) {}

ibv_qp_init_attr Node::qp_init_attributes() const {
  return {.send_cq = cq.get(),
          .recv_cq = cq.get(),
          .srq = srq.get(),
          .cap = {settings.depth, settings.depth, max_sges, max_sges, max_inline},
          .qp_type = settings.type,
          .sq_sig_all = settings.signal_all ? 1 : 0};
}

void await_port_event(ibv_context* context, ibv_event_type type, Here here) {
  for (ibv_async_event event{.event_type = IBV_EVENT_CQ_ERR}; event.event_type != type;) {
    if (!is_readable(context->async_fd, patience)) fail("no event of the port", here);
    check(ibv_get_async_event(context, &event), here);
    ibv_ack_async_event(&event);
  }
}

ibv_async_event Node::next_event(Here here) const {
  if (!is_readable(context->async_fd, patience)) fail("no asynchronous event", here);
  ibv_async_event event{};
  check(ibv_get_async_event(context.get(), &event), here);
  ibv_ack_async_event(&event);
  return event;
}

std::optional<ibv_wc> poll_one(ibv_cq* cq) {
  ibv_wc completion{};
  const int count = ibv_poll_cq(cq, 1, &completion);
  if (count < 0) fail("ibv_poll_cq failed");
  return count == 1 ? std::optional(completion) : std::nullopt;
}

ibv_wc next_completion(ibv_cq* cq, Here here) {
  std::optional<ibv_wc> completion;
  wait_until([&] { return (completion = poll_one(cq)).has_value(); }, here);
  return *completion;
}

ibv_wc next_success(ibv_cq* cq, Here here) {
  const auto completion = next_completion(cq, here);
  if (completion.status != IBV_WC_SUCCESS) fail(ibv_wc_status_str(completion.status), here);
  return completion;
}

int try_post_receive(ibv_srq* srq, Sges into, uint64_t id) {
  auto request = receive_request(into, id);
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &request, &bad);
}

Transition step_to(ibv_qp_state state, const Settings& settings, const QpAddress& peer) {
  return {{.qp_state = state,
           .path_mtu = settings.mtu,
           .qkey = default_qkey,
           .rq_psn = peer.psn,
           .sq_psn = first_psn,
           .dest_qp_num = peer.number,
           .qp_access_flags = settings.qp_access,
           .ah_attr = path_to(peer.port, settings.with_grh),
           .max_rd_atomic = reads_in_flight,
           .max_dest_rd_atomic = reads_in_flight,
           .min_rnr_timer = 12,  // 0.64 ms
           .port_num = port_number,
           .timeout = settings.timeout,
           .retry_cnt = settings.retry_count,
           .rnr_retry = settings.rnr_retry},
          IBV_QP_STATE | required_attributes(state, settings.type)};
}

Qp::Qp(ibv_pd* pd, ibv_qp_init_attr init, const Settings& settings, Here here)
    : settings_(settings), owned_(own(ibv_create_qp(pd, &init), here)), qp_(owned_.get()) {}

QpAddress Qp::address() const { return {address_of(qp_->context), qp_->qp_num, first_psn}; }

ibv_qp_attr Qp::query() const {
  constexpr int everything = (IBV_QP_DEST_QPN << 1) - 1;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(qp_, &attributes, everything, &init));
  return attributes;
}

int Qp::try_modify(Transition transition) const {
  return ibv_modify_qp(qp_, &transition.attributes, transition.mask);
}

void Qp::move_to(ibv_qp_state state, Here here) const {
  check(try_modify({{.qp_state = state}, IBV_QP_STATE}), here);
}

void Qp::connect(const QpAddress& peer, ibv_qp_state last, Here here) const {
  if (on_iwarp() && last > IBV_QPS_INIT && peer.number == qp_->qp_num) {
    return iwarp::connect_to_mirror(*this, last);
  }
  for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state <= last) check(try_modify(step_to(state, settings_, peer)), here);
  }
}

int Qp::try_post(Wr request) const {
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp_, request.raw(), &bad);
}

void Qp::post(const Wr& request, Here here) const { check(try_post(request), here); }

ibv_wc_opcode Qp::post_waiting_send(uint64_t id, Here here) const {
  if (on_iwarp()) {
    post(Wr::send({}), here);
    next_success(qp_->send_cq, here);  // Until it has left, it could be flushed as well.
  }
  post((on_iwarp() ? Wr::read({}, {}) : Wr::send({})).id(id), here);
  return on_iwarp() ? IBV_WC_RDMA_READ : IBV_WC_SEND;
}

ibv_wc_status Qp::perform(const Wr& request, Here here) const {
  return outcome_of(*this, request, here).status;
}

ibv_wc Qp::complete(const Wr& request, Here here) const {
  const ibv_wc completion = outcome_of(*this, request, here);
  if (completion.status != IBV_WC_SUCCESS) fail(ibv_wc_status_str(completion.status), here);
  return completion;
}

int Qp::try_post_receive(Sges into, uint64_t id) const {
  if (qp_->srq != nullptr) return behaviour::try_post_receive(qp_->srq, into, id);
  auto request = receive_request(into, id);
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp_, &request, &bad);
}

void Qp::post_receive(const Sges& into, uint64_t id, Here here) const {
  check(try_post_receive(into, id), here);
}

void join(const Qp& first, const Qp& second) {
  if (on_iwarp()) return iwarp::connect(first, second);
  first.connect(second.address());
  second.connect(first.address());
}

ibv_wc_status lost_peer() { return on_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR; }

}  // namespace behaviour
