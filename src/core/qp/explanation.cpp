#include "core/qp/explanation.hpp"

#include <array>

#include "core/qp/qp_state.hpp"
#include "core/qp/queue_pair.hpp"
#include "memory/region_access.hpp"

namespace farwire::core {
namespace {

std::string bytes_text(uint64_t count) {
  return fmt::format("{} byte{}", count, count == 1 ? "" : "s");
}

std::string_view flag_for(Right right) {
  switch (right) {
    case Right::remote_write: return "IBV_ACCESS_REMOTE_WRITE";
    case Right::remote_read: return "IBV_ACCESS_REMOTE_READ";
    case Right::remote_atomic: return "IBV_ACCESS_REMOTE_ATOMIC";
    default: return "IBV_ACCESS_LOCAL_WRITE";
  }
}

// `kind` is "lkey" or "rkey". Empty if the key allows it.
std::string why_key_fails(const KeyView& keys, std::string_view kind, uint32_t key, DomainId domain,
                          uint64_t iova, uint64_t length, Right right) {
  const RegionRecord* record = keys.look_up(key);
  if (record == nullptr || record->serial == 0) {
    const bool was_revoked = keys.at(keys.index_of(key)).key.load() == ~key && key != 0;
    return was_revoked ? fmt::format("{} {:#x} was deregistered", kind, key)
                       : fmt::format("{} {:#x} is not the key of any region", kind, key);
  }
  const std::string what = fmt::format("{} {:#x} ({})", record->is_window ? "window" : "region",
                                       record->iova, bytes_text(record->length));
  if (record->is_window && record->length == 0) {
    return fmt::format("{} {:#x} is of a window that was invalidated or never bound", kind, key);
  }
  if (record->domain != domain) return what + " belongs to another PD than the QP";
  if (iova < record->iova) {
    return fmt::format("address {:#x} lies {} before {}", iova, bytes_text(record->iova - iova),
                       what);
  }
  if (!record->covers(iova, length)) {
    return fmt::format("it ends {} past {}",
                       bytes_text(iova - record->iova + length - record->length), what);
  }
  return grants(record->access, right) ? "" : fmt::format("{} lacks {}", what, flag_for(right));
}

std::string_view name_of(ibv_qp_type type) {
  if (type == IBV_QPT_UD) return "UD";
  return type == IBV_QPT_UC ? "UC" : "RC";
}

std::string why_unsupported(const QueuePair& qp, const ibv_send_wr& posted) {
  const bool is_send = posted.opcode == IBV_WR_SEND || posted.opcode == IBV_WR_SEND_WITH_IMM;
  if (qp.qp_type == IBV_QPT_UD && is_send) return "a datagram needs an address handle in wr.ud.ah";
  if (posted.opcode == IBV_WR_BIND_MW && qp.qp_type != IBV_QPT_UD) {
    return "IBV_WR_BIND_MW needs a window of type 2";
  }
  constexpr std::array names{
      "RDMA_WRITE",         "RDMA_WRITE_WITH_IMM",  "SEND",      "SEND_WITH_IMM", "RDMA_READ",
      "ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW",       "SEND_WITH_INV"};
  const auto opcode = load<uint32_t>(reinterpret_cast<const std::byte*>(&posted.opcode));
  if (opcode >= names.size()) return fmt::format("opcode {} is unknown", opcode);
  return fmt::format("a {} QP has no IBV_WR_{}", name_of(qp.qp_type), names[opcode]);
}

}  // namespace

std::string_view name_of(Opcode opcode) {
  constexpr std::array names{"Send", "Write", "Read", "compare-and-swap", "fetch-and-add"};
  return names[static_cast<size_t>(opcode)];
}

std::string_view name_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return "IBV_WC_SUCCESS";
    case IBV_WC_WR_FLUSH_ERR: return "IBV_WC_WR_FLUSH_ERR";
    case IBV_WC_LOC_QP_OP_ERR: return "IBV_WC_LOC_QP_OP_ERR";
    case IBV_WC_LOC_ACCESS_ERR: return "IBV_WC_LOC_ACCESS_ERR";
    case IBV_WC_LOC_LEN_ERR: return "IBV_WC_LOC_LEN_ERR";
    case IBV_WC_LOC_PROT_ERR: return "IBV_WC_LOC_PROT_ERR";
    case IBV_WC_MW_BIND_ERR: return "IBV_WC_MW_BIND_ERR";
    case IBV_WC_BAD_RESP_ERR: return "IBV_WC_BAD_RESP_ERR";
    case IBV_WC_REM_INV_REQ_ERR: return "IBV_WC_REM_INV_REQ_ERR";
    case IBV_WC_REM_ACCESS_ERR: return "IBV_WC_REM_ACCESS_ERR";
    case IBV_WC_REM_OP_ERR: return "IBV_WC_REM_OP_ERR";
    case IBV_WC_RETRY_EXC_ERR: return "IBV_WC_RETRY_EXC_ERR";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "IBV_WC_RNR_RETRY_EXC_ERR";
    default: return "IBV_WC_GENERAL_ERR";
  }
}

std::string describe(Opcode opcode, uint64_t length, uint64_t id) {
  return fmt::format("{} of {} (wr_id {:#x})", name_of(opcode), bytes_text(length), id);
}

std::string why_denied(const KeyView& keys, RemoteRules rules, std::optional<QpSerial> qp,
                       Opcode opcode, uint32_t key, uint64_t iova, uint64_t length) {
  const Right right = remote_right(opcode);
  if (!grants(rules.access, right)) {
    return fmt::format(
        "the target QP's qp_access_flags lack {}; under rdma_cm, Reads and atomics "
        "need responder_resources above 0",
        flag_for(right));
  }
  if (is_atomic(opcode) && iova % 8 != 0) {
    return fmt::format("address {:#x} is not a multiple of 8", iova);
  }
  if (auto why = why_key_fails(keys, "rkey", key, rules.domain, iova, length, right);
      !why.empty()) {
    return why;
  }
  const RegionRecord* record = keys.look_up(key);
  if (record == nullptr) return "";
  if (qp && !record->admits(*qp)) return "the window was bound through another QP";
  if (is_atomic(opcode) && record->address_of(iova) % 8 != 0) return "the word is not aligned";
  if (!qp && !record->is_window && !record->is_intact()) {
    return "the peer's memory there is unmapped, replaced or protected, though it is registered";
  }
  return "";
}

std::string why_unusable(const KeyView& keys, DomainId domain, std::span<const ibv_sge> segments,
                         Right right) {
  for (const ibv_sge& segment : segments) {
    const RegionRecord* record = keys.look_up(segment.lkey);
    if (record != nullptr && record->is_window) return "the key of a window is no lkey";
    std::string why =
        why_key_fails(keys, "lkey", segment.lkey, domain, segment.addr, segment.length, right);
    if (!why.empty()) return "its own buffer is wrong: " + why;
  }
  for (const ibv_sge& segment : segments) {
    const RegionRecord* region = keys.find_local(segment, domain, right);
    if (region == nullptr) continue;
    const std::string why =
        memory::why_unreachable(*region, region->range_of(segment.addr, segment.length));
    if (!why.empty()) return "its own buffer is wrong: " + why;
  }
  return "its own buffer is not mapped, or was deregistered while in use";
}

std::string why_failed(const QueuePair& qp, const SendRequest& request, ibv_wc_status status) {
  const ibv_qp_attr& attributes = qp.attributes();
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
      if (is_atomic(request.opcode)) return "an atomic needs a buffer of exactly 8 bytes";
      return fmt::format("{} has at most {} bytes",
                         qp.qp_type == IBV_QPT_UD ? "a datagram, by the port's MTU," : "a message",
                         qp.sends().max_message());
    case IBV_WC_LOC_PROT_ERR:
      return why_unusable(qp.keys(), qp.domain(), request.segments(),
                          fetches(request.opcode) ? Right::local_write : Right::local_read);
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return fmt::format("QP {:#x} has no receive posted, and rnr_retry is {}; 7 waits for ever",
                         attributes.dest_qp_num, attributes.rnr_retry);
    case IBV_WC_REM_ACCESS_ERR:
      if (request.has_invalidate) {
        return fmt::format("the peer cannot invalidate key {:#x}", request.immediate);
      }
      return fmt::format("the peer does not allow it at {:#x} with rkey {:#x}",
                         request.remote.address, request.remote.key);
    case IBV_WC_REM_INV_REQ_ERR:
      if (request.opcode == Opcode::send) {
        return "it is longer than the peer's receive, or than the peer's path MTU allows";
      }
      return "the peer's QP does not allow it, it is misaligned, or the two path MTUs differ";
    case IBV_WC_REM_OP_ERR: return "the peer's own buffer is wrong, or has been unmapped";
    case IBV_WC_RETRY_EXC_ERR:
      return fmt::format("QP {:#x} did not answer", attributes.dest_qp_num);
    case IBV_WC_BAD_RESP_ERR: return "the peer's response does not fit the request";
    default: return "the process is out of memory";
  }
}

std::string why_refused(const QueuePair& qp, const ibv_send_wr& posted, int error) {
  const ibv_qp_cap& capacities = qp.capacities();
  if (qp.current_state() < IBV_QPS_RTS) {
    return fmt::format("the QP is in {}, and sends only from RTS on", name_of(qp.current_state()));
  }
  if (error == ENOMEM) {
    return fmt::format(
        "the send queue is full; its {} slots come free as signalled completions are polled",
        capacities.max_send_wr);
  }
  if (static_cast<uint32_t>(posted.num_sge) > capacities.max_send_sge) {
    return fmt::format("num_sge is {}, and max_send_sge is {}", posted.num_sge,
                       capacities.max_send_sge);
  }
  uint64_t length = 0;
  for (const ibv_sge& segment : std::span(posted.sg_list, static_cast<size_t>(posted.num_sge))) {
    length += segment.length;
  }
  if ((posted.send_flags & IBV_SEND_INLINE) != 0 && length > capacities.max_inline_data) {
    return fmt::format("{} are inline, and max_inline_data is {}", bytes_text(length),
                       capacities.max_inline_data);
  }
  return why_unsupported(qp, posted);
}

// Programs keep a queue full by posting until it refuses, so that is only a note for the curious.
void explain_refused_receive(const Device& device, std::string_view call, const ReceiveQueue& queue,
                             const ibv_recv_wr& posted) {
  const Settings& settings = device.settings();
  if (queue.size() != queue.depth()) {
    explain_call("call", "{}: num_sge is {}, and the queue takes {}", call, posted.num_sge,
                 queue.max_segments());
  } else if (settings.verbose || settings.check || settings.strict) {
    record({"call",
            fmt::format("{}: the receive queue is full, with {} requests", call, queue.depth()),
            {},
            false});
  }
}

}  // namespace farwire::core
