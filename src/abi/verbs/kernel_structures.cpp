// Conversions between the kernel's structures and those of verbs, which libibverbs exports.

#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

#include <cstring>

namespace {

template <class To, class From>
void set(To& to, From from) {
  to = static_cast<To>(from);
}

template <class To, class From>
void copy_path(To& to, const From& from) {
  std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
  std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
  to.dlid = from.dlid;
  to.slid = from.slid;
  set(to.raw_traffic, from.raw_traffic);
  to.flow_label = from.flow_label;
  to.hop_limit = from.hop_limit;
  to.traffic_class = from.traffic_class;
  set(to.reversible, from.reversible);
  to.numb_path = from.numb_path;
  to.pkey = from.pkey;
  to.sl = from.sl;
  to.mtu_selector = from.mtu_selector;
  set(to.mtu, from.mtu);
  to.rate_selector = from.rate_selector;
  to.rate = from.rate;
  to.packet_life_time_selector = from.packet_life_time_selector;
  to.packet_life_time = from.packet_life_time;
  to.preference = from.preference;
}

ibv_ah_attr address_from(const ib_uverbs_ah_attr& from) {
  ibv_ah_attr to{
      {{}, from.grh.flow_label, from.grh.sgid_index, from.grh.hop_limit, from.grh.traffic_class},
      from.dlid,
      from.sl,
      from.src_path_bits,
      from.static_rate,
      from.is_global,
      from.port_num};
  std::memcpy(&to.grh.dgid, &from.grh.dgid, sizeof to.grh.dgid);
  return to;
}

}  // namespace

extern "C" {

void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to, ib_user_path_rec* from) {
  copy_path(*to, *from);
}

void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, ibv_sa_path_rec* from) {
  copy_path(*to, *from);
}

void ibv_copy_ah_attr_from_kern(ibv_ah_attr* to, ib_uverbs_ah_attr* from) {
  *to = address_from(*from);
}

// The caller's qp_state and rate_limit stay as they are.
void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, ib_uverbs_qp_attr* from) {
  set(to->cur_qp_state, from->cur_qp_state);
  set(to->path_mtu, from->path_mtu);
  set(to->path_mig_state, from->path_mig_state);
  to->qkey = from->qkey;
  to->rq_psn = from->rq_psn;
  to->sq_psn = from->sq_psn;
  to->dest_qp_num = from->dest_qp_num;
  to->qp_access_flags = from->qp_access_flags;
  to->cap = {from->max_send_wr, from->max_recv_wr, from->max_send_sge, from->max_recv_sge,
             from->max_inline_data};
  to->ah_attr = address_from(from->ah_attr);
  to->alt_ah_attr = address_from(from->alt_ah_attr);
  to->pkey_index = from->pkey_index;
  to->alt_pkey_index = from->alt_pkey_index;
  to->en_sqd_async_notify = from->en_sqd_async_notify;
  to->sq_draining = from->sq_draining;
  to->max_rd_atomic = from->max_rd_atomic;
  to->max_dest_rd_atomic = from->max_dest_rd_atomic;
  to->min_rnr_timer = from->min_rnr_timer;
  to->port_num = from->port_num;
  to->timeout = from->timeout;
  to->retry_cnt = from->retry_cnt;
  to->rnr_retry = from->rnr_retry;
  to->alt_port_num = from->alt_port_num;
  to->alt_timeout = from->alt_timeout;
}

}  // extern "C"
