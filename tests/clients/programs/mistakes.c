// Classic mistakes that make a call or a request fail, each beside its correction.

#include <pthread.h>

#include "scene.h"

// Setting up

static void missing_attribute(bool wrong) {
  create_qps(IBV_QPT_RC);
  move(&near, IBV_QPS_INIT, init_mask);
  move(&near, IBV_QPS_RTR, wrong ? rtr_mask & ~IBV_QP_MIN_RNR_TIMER : rtr_mask);
}

static void skipped_state(bool wrong) {
  create_qps(IBV_QPT_RC);
  if (!wrong) move(&near, IBV_QPS_INIT, init_mask);
  move(&near, IBV_QPS_RTR, rtr_mask);
}

static void port_zero(bool wrong) {
  create_qps(IBV_QPT_RC);
  near.attributes.port_num = wrong ? 0 : 1;
  move(&near, IBV_QPS_INIT, init_mask);
}

static void remote_write_alone(bool wrong) {
  open_device();
  register_buffer(&far, IBV_ACCESS_REMOTE_WRITE | (wrong ? 0 : IBV_ACCESS_LOCAL_WRITE));
}

static void cq_before_its_qp(bool wrong) {
  create_qps(IBV_QPT_RC);
  CHECK(wrong || ibv_destroy_qp(near.qp) == 0);
  CHECK(ibv_destroy_cq(near.cq) == 0);
  near.qp = NULL;
  near.cq = NULL;
}

static void send_before_rts(bool wrong) {
  create_qps(IBV_QPT_RC);
  bring_up(&far);
  move(&near, IBV_QPS_INIT, init_mask);
  move(&near, IBV_QPS_RTR, rtr_mask);
  if (!wrong) move(&near, IBV_QPS_RTS, rts_mask);
  perform(request(IBV_WR_RDMA_WRITE, 8));
}

static void receive_before_init(bool wrong) {
  create_qps(IBV_QPT_RC);
  if (!wrong) move(&far, IBV_QPS_INIT, init_mask);
  post_receive(0, 8);
}

static void peer_not_ready(bool wrong) {
  create_qps(IBV_QPT_RC);
  bring_up(&near);
  if (!wrong) bring_up(&far);
  perform(request(IBV_WR_RDMA_WRITE, 8));
}

static void psn_mismatch(bool wrong) {
  create_qps(IBV_QPT_RC);
  near.attributes.sq_psn = 0x123456;
  far.attributes.rq_psn = wrong ? 0 : 0x123456;
  bring_both_up();
  perform(request(IBV_WR_RDMA_WRITE, 8));
}

static void qp_lacks_access(bool wrong) {
  create_qps(IBV_QPT_RC);
  far.attributes.qp_access_flags = wrong ? 0 : IBV_ACCESS_REMOTE_WRITE;
  bring_both_up();
  perform(request(IBV_WR_RDMA_WRITE, 8));
}

static void no_receive(bool wrong) {
  create_qps(IBV_QPT_RC);
  near.attributes.rnr_retry = 0;
  bring_both_up();
  if (!wrong) post_receive(0, 8);
  perform(request(IBV_WR_SEND, 8));
}

// Datagrams

static void send_datagram(uint32_t length, uint32_t room, uint32_t key) {
  create_qps(IBV_QPT_UD);
  bring_both_up();
  CHECK((handle = ibv_create_ah(pd, &near.attributes.ah_attr)) != NULL);
  post_receive(0, room);
  struct Request datagram = request(IBV_WR_SEND, length);
  datagram.work.wr.ud.ah = handle;
  datagram.work.wr.ud.remote_qpn = far.qp->qp_num;
  datagram.work.wr.ud.remote_qkey = key;
  perform(datagram);
  struct ibv_wc result;
  CHECK(completes_within(&far, key == queue_key ? 5 : 0.3, &result) && result.status == 0);
}

static void wrong_queue_key(bool wrong) { send_datagram(64, 104, wrong ? 0x2222 : queue_key); }
static void no_room_for_grh(bool wrong) { send_datagram(64, wrong ? 64 : 104, queue_key); }
static void datagram_over_mtu(bool wrong) { send_datagram(wrong ? 5000 : 256, 512, queue_key); }

// rdma_cm

static void qp_before_address(bool wrong) {
  create_ids();
  if (!wrong) resolve_address();
  attach_qp(&near);
}

static void connect_before_route(bool wrong) {
  create_ids();
  resolve_address();
  attach_qp(&near);
  if (!wrong) resolve_route();
  shake_hands();
}

static void read_without_resources(bool wrong) {
  create_ids();
  resolve_address();
  resolve_route();
  attach_qp(&near);
  terms.responder_resources = terms.initiator_depth = wrong ? 0 : 1;
  shake_hands();
  perform(request(IBV_WR_RDMA_READ, 8));
}

static void* acknowledge_late(void* event) {
  usleep(2800000);
  rdma_ack_cm_event(event);
  return NULL;
}

static void cm_event_kept(bool wrong) {
  create_ids();
  CHECK(rdma_resolve_addr(near.id, NULL, rdma_get_local_addr(listener), 1000) == 0);
  struct rdma_cm_event* event = NULL;
  CHECK(rdma_get_cm_event(channel, &event) == 0);
  pthread_t rescuer;
  CHECK((wrong ? pthread_create(&rescuer, NULL, acknowledge_late, event)
               : rdma_ack_cm_event(event)) == 0);
}

// Requests

static void write_past_the_end(bool wrong) {
  connect_ends();
  struct Request write = request(IBV_WR_RDMA_WRITE, 512);
  write.work.wr.rdma.remote_addr += buffer_size - 512 + wrong;
  perform(write);
  perform(request(IBV_WR_RDMA_READ, 8));  // On iWARP a Write completes before it arrives.
}

static void offset_for_address(bool wrong) {
  connect_ends();
  struct Request read = request(IBV_WR_RDMA_READ, 8);
  if (wrong) read.work.wr.rdma.remote_addr = 0;
  perform(read);
}

static void stale_rkey(bool wrong) {
  connect_ends();
  const struct Request stale = request(IBV_WR_RDMA_READ, 8);
  register_buffer(&far, full_access);
  perform(wrong ? stale : request(IBV_WR_RDMA_READ, 8));
}

static void region_lacks_access(bool wrong) {
  connect_ends();
  register_buffer(&far, IBV_ACCESS_LOCAL_WRITE | (wrong ? 0 : IBV_ACCESS_REMOTE_READ));
  perform(request(IBV_WR_RDMA_READ, 8));
}

static void no_lkey(bool wrong) {
  connect_ends();
  struct Request write = request(IBV_WR_RDMA_WRITE, 512);
  if (wrong) write.piece[0].lkey = 0;
  perform(write);
}

static void read_into_read_only(bool wrong) {
  connect_ends();
  register_buffer(&near, wrong ? 0 : IBV_ACCESS_LOCAL_WRITE);
  perform(request(IBV_WR_RDMA_READ, 8));
}

static void region_of_another_pd(bool wrong) {
  connect_ends();
  struct ibv_pd* other = ibv_alloc_pd(context);
  struct ibv_mr* region = ibv_reg_mr(wrong ? other : pd, near.buffer, 512, 0);
  struct Request write = request(IBV_WR_RDMA_WRITE, 512);
  write.piece[0].lkey = region->lkey;
  perform(write);
  CHECK(ibv_dereg_mr(region) == 0 && ibv_dealloc_pd(other) == 0);
}

static void short_receive(bool wrong) {
  connect_ends();
  post_receive(0, wrong ? 100 : 101);
  post(request(IBV_WR_SEND, 101));
  complete(&far);
  complete(&near);
}

static void misaligned_atomic(bool wrong) {
  connect_ends();
  struct Request add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  add.work.wr.atomic.remote_addr += wrong ? 4 : 8;
  perform(add);
}

static void never_polling(bool wrong) {
  connect_ends();
  for (int count = 0; count < 20; ++count) {
    post(request(IBV_WR_RDMA_WRITE, 8));
    if (!wrong) complete(&near);
  }
}

static void too_much_inline(bool wrong) {
  connect_ends();
  struct Request write = request(IBV_WR_RDMA_WRITE, 2048);
  if (wrong) write.work.send_flags |= IBV_SEND_INLINE;
  perform(write);
}

static void too_many_pieces(bool wrong) {
  connect_ends();
  struct Request write = request(IBV_WR_RDMA_WRITE, 8);
  write.piece[1] = write.piece[0];
  write.work.num_sge = wrong ? 2 : 1;
  perform(write);
}

static void small_cq(bool wrong) {
  cq_depth = wrong ? 2 : depth;
  connect_ends();
  for (size_t count = 0; count < 4; ++count) post_receive(8 * count, 8);
  for (int count = 0; count < 4; ++count) perform(request(IBV_WR_SEND, 8));
  perform(request(IBV_WR_RDMA_READ, 8));
  for (int count = 0; count < 4; ++count) complete(&far);
}

static void* acknowledge_cq_late(void* cq) {
  usleep(2800000);
  ibv_ack_cq_events(cq, 1);
  return NULL;
}

static void cq_event_kept(bool wrong) {
  connect_ends();
  CHECK(ibv_req_notify_cq(near.cq, 0) == 0);
  perform(request(IBV_WR_RDMA_READ, 8));
  struct ibv_cq* cq = NULL;
  void* cookie = NULL;
  CHECK(ibv_get_cq_event(notices, &cq, &cookie) == 0);
  pthread_t rescuer;
  if (!wrong) ibv_ack_cq_events(cq, 1);
  CHECK(!wrong || pthread_create(&rescuer, NULL, acknowledge_cq_late, cq) == 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(missing_attribute),
                               CASE(skipped_state),
                               CASE(port_zero),
                               CASE(remote_write_alone),
                               CASE(cq_before_its_qp),
                               CASE(send_before_rts),
                               CASE(receive_before_init),
                               CASE(peer_not_ready),
                               CASE(psn_mismatch),
                               CASE(qp_lacks_access),
                               CASE(no_receive),
                               CASE(wrong_queue_key),
                               CASE(no_room_for_grh),
                               CASE(datagram_over_mtu),
                               CASE(qp_before_address),
                               CASE(connect_before_route),
                               CASE(read_without_resources),
                               CASE(cm_event_kept),
                               CASE(write_past_the_end),
                               CASE(offset_for_address),
                               CASE(stale_rkey),
                               CASE(region_lacks_access),
                               CASE(no_lkey),
                               CASE(read_into_read_only),
                               CASE(region_of_another_pd),
                               CASE(short_receive),
                               CASE(misaligned_atomic),
                               CASE(never_polling),
                               CASE(too_much_inline),
                               CASE(too_many_pieces),
                               CASE(small_cq),
                               CASE(cq_event_kept)};
  return run_case(cases, sizeof cases / sizeof *cases, argc, argv);
}
