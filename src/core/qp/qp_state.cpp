#include "core/qp/qp_state.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/device/limits.hpp"

namespace farwire::core {
namespace {

struct Masks {
  int required = 0;
  int optional = 0;
};

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  Masks ud;
  Masks uc;
  Masks rc;
};

constexpr int port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int path_attributes = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int rc_responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int rc_requester =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int in_rtr = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
constexpr int ud_in_rts = IBV_QP_CUR_STATE | IBV_QP_QKEY;
constexpr int uc_in_rts =
    IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE;
constexpr int rc_in_rts = uc_in_rts | IBV_QP_MIN_RNR_TIMER;
constexpr int uc_in_sqd = in_rtr | IBV_QP_AV | IBV_QP_PATH_MIG_STATE;

// What each step takes besides IBV_QP_STATE: ibv_modify_qp(3), and the InfiniBand Architecture
// Specification, volume 1, 11.2.5.2. Any state also leads to RESET and to ERR, with nothing more.
constexpr std::array transitions{
    Transition{IBV_QPS_RESET, IBV_QPS_INIT,
               /*ud=*/{port | IBV_QP_QKEY},
               /*uc=*/{port | IBV_QP_ACCESS_FLAGS},
               /*rc=*/{port | IBV_QP_ACCESS_FLAGS}},
    Transition{IBV_QPS_INIT, IBV_QPS_INIT,
               /*ud=*/{0, port | IBV_QP_QKEY},
               /*uc=*/{0, port | IBV_QP_ACCESS_FLAGS},
               /*rc=*/{0, port | IBV_QP_ACCESS_FLAGS}},
    Transition{IBV_QPS_INIT, IBV_QPS_RTR,
               /*ud=*/{0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
               /*uc=*/{path_attributes, in_rtr},
               /*rc=*/{path_attributes | rc_responder, in_rtr}},
    Transition{IBV_QPS_RTR, IBV_QPS_RTS,
               /*ud=*/{IBV_QP_SQ_PSN, ud_in_rts},
               /*uc=*/{IBV_QP_SQ_PSN, uc_in_rts},
               /*rc=*/{IBV_QP_SQ_PSN | rc_requester, rc_in_rts}},
    Transition{IBV_QPS_RTS, IBV_QPS_RTS,
               /*ud=*/{0, ud_in_rts},
               /*uc=*/{0, uc_in_rts},
               /*rc=*/{0, rc_in_rts}},
    Transition{IBV_QPS_RTS, IBV_QPS_SQD,
               /*ud=*/{0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
               /*uc=*/{0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
               /*rc=*/{0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    Transition{IBV_QPS_SQD, IBV_QPS_SQD,
               /*ud=*/{0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
               /*uc=*/{0, uc_in_sqd},
               /*rc=*/{0, uc_in_sqd | IBV_QP_PORT | rc_requester | rc_responder}},
    Transition{IBV_QPS_SQD, IBV_QPS_RTS,
               /*ud=*/{0, ud_in_rts},
               /*uc=*/{0, uc_in_rts},
               /*rc=*/{0, rc_in_rts}},
    Transition{IBV_QPS_SQE, IBV_QPS_RTS,
               /*ud=*/{0, ud_in_rts},
               /*uc=*/{0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS},
               /*rc=*/{}},
};

std::optional<Masks> masks_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Masks{};
  for (const Transition& step : transitions) {
    if (step.from != from || step.to != to) continue;
    if (type == IBV_QPT_UD) return step.ud;
    return type == IBV_QPT_UC ? step.uc : step.rc;
  }
  return std::nullopt;
}

Result<> check_values(const ibv_qp_attr& wanted, int mask) {
  struct Range {
    int attribute;
    uint32_t value;
    uint32_t lowest;
    uint32_t highest;
  };
  constexpr uint32_t access_flags = IBV_ACCESS_OPTIONAL_RANGE | ((IBV_ACCESS_HUGETLB << 1) - 1);
  // A program may leave junk in the fields that the mask does not name.
  const auto mtu = (mask & IBV_QP_PATH_MTU) != 0 ? static_cast<uint32_t>(wanted.path_mtu) : 0;
  for (const Range& range : {
           Range{IBV_QP_PORT, wanted.port_num, limits::port, limits::port},
           Range{IBV_QP_PKEY_INDEX, wanted.pkey_index, 0, 0},
           Range{IBV_QP_ACCESS_FLAGS, wanted.qp_access_flags, 0, access_flags},
           Range{IBV_QP_PATH_MTU, mtu, IBV_MTU_256, IBV_MTU_4096},
           Range{IBV_QP_DEST_QPN, wanted.dest_qp_num, 0, 0xff'ffff},
           Range{IBV_QP_TIMEOUT, wanted.timeout, 0, 31},
           Range{IBV_QP_RETRY_CNT, wanted.retry_cnt, 0, 7},
           Range{IBV_QP_RNR_RETRY, wanted.rnr_retry, 0, 7},
           Range{IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer, 0, 31},
           Range{IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic, 0, limits::reads_in_flight},
           Range{IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic, 0, limits::reads_in_flight},
       }) {
    if ((mask & range.attribute) != 0 &&
        (range.value < range.lowest || range.value > range.highest)) {
      return fail(EINVAL, "{} is {}, outside {} to {}", names_in(range.attribute), range.value,
                  range.lowest, range.highest);
    }
  }
  if ((mask & IBV_QP_ALT_PATH) != 0 ||
      ((mask & IBV_QP_PATH_MIG_STATE) != 0 && wanted.path_mig_state != IBV_MIG_MIGRATED)) {
    return fail(EOPNOTSUPP, "alternate paths are not supported");
  }
  return {};
}

}  // namespace

std::string names_in(int mask, std::string_view separator) {
  constexpr std::array names{"STATE",
                             "CUR_STATE",
                             "EN_SQD_ASYNC_NOTIFY",
                             "ACCESS_FLAGS",
                             "PKEY_INDEX",
                             "PORT",
                             "QKEY",
                             "AV",
                             "PATH_MTU",
                             "TIMEOUT",
                             "RETRY_CNT",
                             "RNR_RETRY",
                             "RQ_PSN",
                             "MAX_QP_RD_ATOMIC",
                             "ALT_PATH",
                             "MIN_RNR_TIMER",
                             "SQ_PSN",
                             "MAX_DEST_RD_ATOMIC",
                             "PATH_MIG_STATE",
                             "CAP",
                             "DEST_QPN"};
  std::string text;
  for (size_t bit = 0; bit < 32; ++bit) {
    if ((static_cast<unsigned>(mask) >> bit & 1) == 0) continue;
    if (!text.empty()) text += separator;
    text += bit < names.size() ? std::string("IBV_QP_") + names[bit] : "bit " + std::to_string(bit);
  }
  return text;
}

std::string_view name_of(ibv_qp_state state) {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<size_t>(state) < names.size() ? names[state] : "an unknown state";
}

Result<> check_modification(ibv_qp_type type, ibv_qp_state current, const ibv_qp_attr& wanted,
                            int mask) {
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : current;
  if ((mask & IBV_QP_CUR_STATE) != 0 && wanted.cur_qp_state != current) {
    return fail(EINVAL, "the QP is in {}, not {}", name_of(current), name_of(wanted.cur_qp_state));
  }
  const auto masks = masks_for(type, current, next);
  if (!masks) return fail(EINVAL, "a QP cannot go from {} to {}", name_of(current), name_of(next));
  if (const int missing = masks->required & ~mask; missing != 0) {
    return fail(EINVAL, "{} to {} needs {}", name_of(current), name_of(next), names_in(missing));
  }
  if (const int extra = mask & ~(IBV_QP_STATE | masks->required | masks->optional); extra != 0) {
    return fail(EINVAL, "{} to {} does not take {}", name_of(current), name_of(next),
                names_in(extra));
  }
  if (current == IBV_QPS_SQD && (mask & IBV_QP_AV) != 0) {
    return fail(EOPNOTSUPP, "the path of a connected QP cannot change");
  }
  return check_values(wanted, mask);
}

void apply_attributes(ibv_qp_attr& attributes, const ibv_qp_attr& wanted, int mask) {
  const auto copy = [&](int attribute, auto field) {
    if ((mask & attribute) != 0) attributes.*field = wanted.*field;
  };
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  attributes.rq_psn &= 0xff'ffff;
  attributes.sq_psn &= 0xff'ffff;
}

Duration retry_patience(const ibv_qp_attr& requester) {
  if (requester.timeout == 0) return Duration::max();
  // Adapters have a floor too. Ours lets a peer be descheduled on its way to RTR.
  return std::max<Duration>(4096ns * (int64_t{1} << requester.timeout) * (requester.retry_cnt + 1),
                            50ms);
}

Duration parting_patience(const ibv_qp_attr& requester) {
  return std::min<Duration>(retry_patience(requester), 250ms);
}

// InfiniBand Architecture Specification, volume 1, 9.7.5.2.8: the codes run 10, 20, 30, 40, 60,
// 80, 120 microseconds and so on, and 0 comes last.
Duration rnr_patience(const ibv_qp_attr& requester, uint8_t rnr_timer) {
  constexpr uint8_t for_ever = 7;
  if (requester.rnr_retry == for_ever) return Duration::max();
  const unsigned code = rnr_timer % 32 == 0 ? 32 : rnr_timer % 32;
  const unsigned steps = code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1);
  return 10us * steps * requester.rnr_retry;
}

}  // namespace farwire::core
