#include "abi/trace/arguments.hpp"

#include <array>

#include "core/device/port.hpp"
#include "core/qp/qp_state.hpp"
#include "inspect/trace_file.hpp"

namespace farwire::abi::trace {
namespace {

template <size_t Count>
std::string name_in(const std::array<const char*, Count>& names, std::string_view prefix,
                    size_t value) {
  return value < Count ? fmt::format("{}{}", prefix, names[value]) : std::to_string(value);
}

template <class Initial>
std::string queues_text(const Initial& initial) {
  constexpr std::array types{"0", "1", "RC", "UC", "UD"};
  const ibv_qp_cap& cap = initial.cap;
  return fmt::format(
      "{{qp_type={}, send_cq={}, recv_cq={}, srq={}, max_send_wr={}, max_recv_wr={}, "
      "max_send_sge={}, max_recv_sge={}, max_inline_data={}, sq_sig_all={}}}",
      name_in(types, "IBV_QPT_", initial.qp_type), value_text("", initial.send_cq),
      value_text("", initial.recv_cq), value_text("", initial.srq), cap.max_send_wr,
      cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data, initial.sq_sig_all);
}

}  // namespace

std::string access_text(unsigned access) {
  constexpr std::array<std::string_view, 21> names{"LOCAL_WRITE",
                                                   "REMOTE_WRITE",
                                                   "REMOTE_READ",
                                                   "REMOTE_ATOMIC",
                                                   "MW_BIND",
                                                   "ZERO_BASED",
                                                   "ON_DEMAND",
                                                   "HUGETLB",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "",
                                                   "RELAXED_ORDERING"};
  return inspect::flags_text(access, "IBV_ACCESS_", names);
}

// The fields that the mask does not name may be unset.
std::string attributes_text(const ibv_qp_attr& attributes, int mask) {
  std::string text;
  const auto add = [&](int bit, std::string_view name, auto describe) {
    if ((mask & bit) != 0)
      text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, describe());
  };
  const auto number = [&](int bit, std::string_view name, const auto& field) {
    add(bit, name, [&] { return unsigned{field}; });
  };
  const auto code = [&](int bit, std::string_view name, const uint32_t& field) {
    add(bit, name, [&] { return fmt::format("{:#x}", field); });
  };
  constexpr std::array states{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  constexpr std::array mtus{"0", "256", "512", "1024", "2048", "4096"};
  add(IBV_QP_STATE, "qp_state", [&] { return name_in(states, "IBV_QPS_", attributes.qp_state); });
  add(IBV_QP_ACCESS_FLAGS, "qp_access_flags",
      [&] { return access_text(attributes.qp_access_flags); });
  number(IBV_QP_PKEY_INDEX, "pkey_index", attributes.pkey_index);
  number(IBV_QP_PORT, "port_num", attributes.port_num);
  code(IBV_QP_QKEY, "qkey", attributes.qkey);
  add(IBV_QP_AV, "ah_attr", [&] { return text_of(&attributes.ah_attr); });
  add(IBV_QP_PATH_MTU, "path_mtu", [&] { return name_in(mtus, "IBV_MTU_", attributes.path_mtu); });
  code(IBV_QP_DEST_QPN, "dest_qp_num", attributes.dest_qp_num);
  code(IBV_QP_RQ_PSN, "rq_psn", attributes.rq_psn);
  code(IBV_QP_SQ_PSN, "sq_psn", attributes.sq_psn);
  number(IBV_QP_TIMEOUT, "timeout", attributes.timeout);
  number(IBV_QP_RETRY_CNT, "retry_cnt", attributes.retry_cnt);
  number(IBV_QP_RNR_RETRY, "rnr_retry", attributes.rnr_retry);
  number(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attributes.min_rnr_timer);
  number(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attributes.max_rd_atomic);
  number(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attributes.max_dest_rd_atomic);
  return '{' + text + '}';
}

std::string event_text(const rdma_cm_event& event) {
  constexpr std::array names{
      "ADDR_RESOLVED",   "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
      "CONNECT_REQUEST", "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
      "REJECTED",        "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
      "MULTICAST_JOIN",  "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT"};
  return fmt::format("event={}, id={}, status={}, private_data_len={}",
                     name_in(names, "RDMA_CM_EVENT_", event.event), value_text("", event.id),
                     event.status, event.param.conn.private_data_len);
}

std::string event_text(const ibv_async_event& event) {
  constexpr std::array names{"CQ_ERR",
                             "QP_FATAL",
                             "QP_REQ_ERR",
                             "QP_ACCESS_ERR",
                             "COMM_EST",
                             "SQ_DRAINED",
                             "PATH_MIG",
                             "PATH_MIG_ERR",
                             "DEVICE_FATAL",
                             "PORT_ACTIVE",
                             "PORT_ERR",
                             "LID_CHANGE",
                             "PKEY_CHANGE",
                             "SM_CHANGE",
                             "SRQ_ERR",
                             "SRQ_LIMIT_REACHED",
                             "QP_LAST_WQE_REACHED",
                             "CLIENT_REREGISTER",
                             "GID_CHANGE"};
  return "event_type=" + name_in(names, "IBV_EVENT_", event.event_type);
}

std::string text_of(const char* text) { return fmt::format("\"{:.256}\"", text); }

std::string text_of(const sockaddr* address) {
  const auto known = host::SocketAddress::from(address);
  return known ? known->text() : fmt::format("{{sa_family={}}}", address->sa_family);
}

std::string text_of(const ibv_device* device) { return fmt::format("{:.63}", device->name); }

std::string text_of(const ibv_qp* qp) { return fmt::format("{:#x}", qp->qp_num); }

std::string text_of(const ibv_mr* region) {
  return fmt::format("{{addr={}, length={}, lkey={:#x}, rkey={:#x}}}", region->addr, region->length,
                     region->lkey, region->rkey);
}

std::string text_of(const ibv_gid* gid) { return core::from_gid(*gid).text(); }

std::string text_of(const ibv_ah_attr* address) {
  const std::string route = address->is_global == 0
                                ? ""
                                : fmt::format(", dgid={}, sgid_index={}",
                                              text_of(&address->grh.dgid), address->grh.sgid_index);
  return fmt::format("{{dlid={}, sl={}, port_num={}{}}}", address->dlid, address->sl,
                     address->port_num, route);
}

std::string text_of(const ibv_qp_init_attr* initial) { return queues_text(*initial); }

std::string text_of(const ibv_qp_init_attr_ex* initial) { return queues_text(*initial); }

std::string text_of(const ibv_srq_init_attr* initial) {
  return fmt::format("{{max_wr={}, max_sge={}}}", initial->attr.max_wr, initial->attr.max_sge);
}

std::string text_of(const ibv_send_wr* request) {
  return fmt::format("{{wr_id={:#x}, num_sge={}}}", request->wr_id, request->num_sge);
}

std::string text_of(const ibv_recv_wr* request) {
  return fmt::format("{{wr_id={:#x}, num_sge={}}}", request->wr_id, request->num_sge);
}

std::string text_of(const rdma_conn_param* parameters) {
  return fmt::format(
      "{{private_data_len={}, responder_resources={}, initiator_depth={}, retry_count={}, "
      "rnr_retry_count={}}}",
      parameters->private_data_len, parameters->responder_resources, parameters->initiator_depth,
      parameters->retry_count, parameters->rnr_retry_count);
}

std::string text_of(rdma_port_space space) {
  switch (space) {
    case RDMA_PS_TCP: return "RDMA_PS_TCP";
    case RDMA_PS_UDP: return "RDMA_PS_UDP";
    case RDMA_PS_IB: return "RDMA_PS_IB";
    case RDMA_PS_IPOIB: return "RDMA_PS_IPOIB";
    default: return std::to_string(space);
  }
}

}  // namespace farwire::abi::trace
