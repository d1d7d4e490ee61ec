#include "inspect/request_trace.hpp"

#include <endian.h>
#include <fmt/format.h>

#include <array>

#include "core/qp/explanation.hpp"
#include "core/qp/shared_receive_queue.hpp"

namespace farwire::inspect {
namespace {

using Edge = TraceFile::Edge;

std::string segments_text(std::span<const ibv_sge> segments) {
  std::string text;
  for (const ibv_sge& segment : segments) {
    text += fmt::format("{}{{addr={:#x}, length={}, lkey={:#x}}}", text.empty() ? "" : ", ",
                        segment.addr, segment.length, segment.lkey);
  }
  return "sg_list=[" + text + ']';
}

std::string request_text(const core::QueuePair& qp, const core::SendRequest& request) {
  constexpr std::array opcodes{"SEND", "RDMA_WRITE", "RDMA_READ", "ATOMIC_CMP_AND_SWP",
                               "ATOMIC_FETCH_AND_ADD"};
  constexpr auto flag_names =
      std::to_array<std::string_view>({"FENCE", "SIGNALED", "SOLICITED", "INLINE"});
  const unsigned flags = unsigned{request.fenced} | unsigned{request.signalled} << 1 |
                         unsigned{request.solicited} << 2 | unsigned{request.is_inline} << 3;
  const char* with = request.has_invalidate ? "_WITH_INV" : "";
  std::string text = fmt::format(
      "qp={:#x}, wr_id={:#x}, opcode=IBV_WR_{}{}, send_flags={}, {}", qp.qp_num, request.id,
      opcodes[static_cast<size_t>(request.opcode)], request.has_immediate ? "_WITH_IMM" : with,
      flags_text(flags, "IBV_SEND_", flag_names),
      request.is_inline ? fmt::format("length={}", request.length)
                        : segments_text(request.segments()));
  if (request.has_immediate) text += fmt::format(", imm_data={:#x}", be32toh(request.immediate));
  if (request.has_invalidate) text += fmt::format(", invalidate_rkey={:#x}", request.immediate);
  if (qp.qp_type == IBV_QPT_UD) {
    text += fmt::format(", remote_qpn={:#x}, remote_qkey={:#x}", request.datagram.qp_number,
                        request.datagram.queue_key);
  } else if (request.opcode != core::Opcode::send) {
    text +=
        fmt::format(", remote_addr={:#x}, rkey={:#x}", request.remote.address, request.remote.key);
  }
  if (core::is_atomic(request.opcode)) {
    text += fmt::format(", compare_add={:#x}, swap={:#x}", request.remote.operands.compare_or_add,
                        request.remote.operands.swap);
  }
  return text;
}

std::string_view opcode_text(ibv_wc_opcode opcode) {
  constexpr std::array names{"SEND",      "RDMA_WRITE", "RDMA_READ", "COMP_SWAP",
                             "FETCH_ADD", "BIND_MW",    "LOCAL_INV"};
  if (opcode < names.size()) return names[opcode];
  return opcode == IBV_WC_RECV ? "RECV" : "RECV_RDMA_WITH_IMM";
}

std::string span_of(const Account& account, char kind, uint64_t position) {
  return fmt::format("{}.{}{}", static_cast<const void*>(account.queue), kind, position);
}

}  // namespace

void RequestTrace::on_send_posted(const Account& account, const core::SendRequest& request) const {
  const std::string text = request_text(*account.qp, request);
  file_.add_call("ibv_post_send", TraceFile::now(), text, "0");
  file_.add_span(Edge::begin, core::name_of(request.opcode), span_of(account, 's', account.posted),
                 text);
}

void RequestTrace::on_send_retired(const Account& account, const core::SendRequest& request,
                                   ibv_wc_status status) const {
  file_.add_span(Edge::end, core::name_of(request.opcode), span_of(account, 's', account.retired),
                 core::name_of(status));
}

void RequestTrace::on_receive_posted(const Account& account, const core::ReceiveRequest& request,
                                     Pending& pending) {
  const std::string text = fmt::format(
      "{}, wr_id={:#x}, {}",
      account.qp != nullptr
          ? fmt::format("qp={:#x}", account.qp->qp_num)
          : fmt::format("srq={}", fmt::ptr(static_cast<ibv_srq*>(
                                      static_cast<core::SharedReceiveQueue*>(account.queue)))),
      request.id, segments_text(request.segments()));
  file_.add_call(account.qp != nullptr ? "ibv_post_recv" : "ibv_post_srq_recv", TraceFile::now(),
                 text, "0");
  pending.position = receives_++;
  file_.add_span(Edge::begin, "receive", span_of(account, 'r', pending.position), text);
}

void RequestTrace::on_received(const Account& account, const Pending& receive,
                               ibv_wc_status status) const {
  file_.add_span(Edge::end, "receive", span_of(account, 'r', receive.position),
                 core::name_of(status));
}

// A failed completion has no more than these three fields.
void RequestTrace::on_polled(const ibv_wc& completion) const {
  constexpr auto flag_names = std::to_array<std::string_view>({"GRH", "WITH_IMM", "", "WITH_INV"});
  std::string text = fmt::format("qp={:#x}, wr_id={:#x}, status={}", completion.qp_num,
                                 completion.wr_id, core::name_of(completion.status));
  if (completion.status == IBV_WC_SUCCESS) {
    text +=
        fmt::format(", opcode=IBV_WC_{}, byte_len={}, wc_flags={}", opcode_text(completion.opcode),
                    completion.byte_len, flags_text(completion.wc_flags, "IBV_WC_", flag_names));
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
      text += fmt::format(", imm_data={:#x}", be32toh(completion.imm_data));
    }
  }
  file_.add_event("completion", text);
}

}  // namespace farwire::inspect
