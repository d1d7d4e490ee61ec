// Mistakes that a program usually gets away with, each beside its correction.

#include <sys/resource.h>

#include "scene.h"

static void buffer_reused(bool wrong) {
  connect_ends();
  post_receive(0, 512);
  memset(near.buffer, 'a', 512);
  post(request(IBV_WR_SEND, 512));
  if (!wrong) complete(&near);
  memset(near.buffer, 'b', 512);
  if (wrong) complete(&near);
  complete(&far);
  CHECK(far.buffer[511] == 'a');
}

static void fetched_without_a_fence(bool wrong) {
  connect_ends();
  far.buffer[0] = 'a';
  post(request(IBV_WR_RDMA_READ, 8));
  struct Request write = request(IBV_WR_RDMA_WRITE, 8);
  write.work.wr.rdma.remote_addr += 8;
  if (!wrong) write.work.send_flags |= IBV_SEND_FENCE;
  post(write);
  complete(&near);
  complete(&near);
  CHECK(wrong || far.buffer[8] == 'a');
}

static void deregistered_early(bool wrong) {
  connect_ends();
  post(request(IBV_WR_RDMA_WRITE, 512));
  if (!wrong) complete(&near);
  register_buffer(&near, 0);
  if (wrong) complete(&near);
}

static void receive_deregistered(bool wrong) {
  connect_ends();
  post_receive(0, 512);
  if (!wrong) close_scene();
  if (wrong) register_buffer(&far, 0);
}

static void unmapped_early(bool wrong) {
  connect_ends();
  CHECK(ibv_req_notify_cq(near.cq, 0) == 0);
  post(request(IBV_WR_RDMA_WRITE, 512));
  // Its luck is that the device has finished.
  struct ibv_cq* cq = NULL;
  void* cookie = NULL;
  CHECK(ibv_get_cq_event(notices, &cq, &cookie) == 0);
  ibv_ack_cq_events(cq, 1);
  if (!wrong) complete(&near);
  CHECK(munmap(near.buffer, buffer_size) == 0);
  if (wrong) complete(&near);
}

static void unmapped_before_its_turn(bool wrong) {
  connect_ends();
  if (!wrong) post_receive(0, 512);
  post(request(IBV_WR_SEND, 512));
  if (!wrong) complete(&near);
  CHECK(munmap(near.buffer, buffer_size) == 0);
  if (!wrong) return;
  post_receive(0, 512);
  struct ibv_wc result;
  CHECK(completes_within(&near, 5, &result) && result.status == IBV_WC_LOC_PROT_ERR);
}

static void receive_unmapped(bool wrong) {
  connect_ends();
  post_receive(0, 512);
  if (wrong) CHECK(munmap(far.buffer, buffer_size) == 0);
  post(request(IBV_WR_SEND, 512));
  struct ibv_wc result;
  CHECK(completes_within(&far, 5, &result));
  CHECK(result.status == (wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
  CHECK(completes_within(&near, 5, &result));
}

static void target_unmapped(bool wrong) {
  connect_ends();
  if (wrong) CHECK(munmap(far.buffer, buffer_size) == 0);
  post(request(IBV_WR_RDMA_READ, 512));
  struct ibv_wc result;
  CHECK(completes_within(&near, 5, &result) && (result.status != IBV_WC_SUCCESS) == wrong);
}

static void never_signalled(bool wrong) {
  connect_ends();
  for (int count = 1; count <= 12; ++count) {
    struct Request write = request(IBV_WR_RDMA_WRITE, 8);
    if (wrong || count % 4 != 0) write.work.send_flags = 0;
    post(write);
    if (write.work.send_flags != 0) complete(&near);
  }
}

static void one_buffer_for_all_receives(bool wrong) {
  connect_ends();
  post_receive(0, 512);
  post_receive(wrong ? 0 : 512, 512);
}

static void leaked_region(bool wrong) {
  open_device();
  if (wrong) exit(0);
}

static void unequal_mtus(bool wrong) {
  create_qps(IBV_QPT_RC);
  far.attributes.path_mtu = wrong ? IBV_MTU_256 : IBV_MTU_1024;
  bring_both_up();
  perform(request(IBV_WR_RDMA_WRITE, 64));
  perform(request(IBV_WR_RDMA_WRITE, 2048));
}

static void late_receive(bool wrong) {
  connect_ends();
  if (!wrong) post_receive(0, 8);
  post(request(IBV_WR_SEND, 8));
  struct ibv_wc result;
  CHECK(!completes_within(&far, wrong ? 0.05 : 0, &result));
  if (wrong) post_receive(0, 8);
  complete(&near);
  complete(&far);
}

static void polling_once(bool wrong) {
  connect_ends();
  // The first requests set up the way that later ones take.
  for (int count = 0; count < 100; ++count) perform(request(IBV_WR_RDMA_WRITE, 8));
  post(request(IBV_WR_RDMA_WRITE, 8));
  struct ibv_wc result;
  CHECK(wrong ? ibv_poll_cq(near.cq, 1, &result) == 1 : completes_within(&near, 5, &result));
}

static void read_used_early(bool wrong) {
  connect_ends();
  far.buffer[0] = near.buffer[0] = 'a';
  post(request(IBV_WR_RDMA_READ, 8));
  if (!wrong) complete(&near);
  CHECK(near.buffer[0] == 'a');
  if (wrong) complete(&near);
}

static void receive_used_after_posting(bool wrong) {
  connect_ends();
  far.buffer[0] = 'a';
  if (wrong) post_receive(0, 8);
  CHECK(far.buffer[0] == 'a');
  if (!wrong) post_receive(0, 8);
}

static void more_than_was_asked_for(bool wrong) {
  connect_ends();
  for (size_t count = 0; count < (size_t)depth + wrong; ++count) post_receive(8 * count, 8);
}

static void inline_unasked(bool wrong) {
  connect_ends();
  struct Request write = request(IBV_WR_RDMA_WRITE, 16);
  if (wrong) write.work.send_flags |= IBV_SEND_INLINE;
  perform(write);
}

static void over_the_lock_limit(bool wrong) {
  const struct rlimit limit = {64 << 10, 64 << 10};
  CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  open_device();
  static char memory[1 << 20];
  struct ibv_mr* region = ibv_reg_mr(pd, memory, wrong ? sizeof memory : 16 << 10, 0);
  CHECK(region != NULL && ibv_dereg_mr(region) == 0);
}

static void grown_over_the_lock_limit(bool wrong) {
  over_the_lock_limit(false);
  static char memory[1 << 20];
  struct ibv_mr* region = ibv_reg_mr(pd, memory, 1, 0);
  const size_t size = wrong ? sizeof memory : 16 << 10;
  CHECK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, size, 0) == 0);
  CHECK(ibv_dereg_mr(region) == 0);
}

static void cq_over_the_lock_limit(bool wrong) {
  over_the_lock_limit(false);
  struct ibv_cq* cq = ibv_create_cq(context, wrong ? 4096 : 16, NULL, NULL, 0);
  CHECK(cq != NULL && ibv_destroy_cq(cq) == 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(buffer_reused),
                               CASE(fetched_without_a_fence),
                               CASE(deregistered_early),
                               CASE(receive_deregistered),
                               CASE(unmapped_early),
                               CASE(unmapped_before_its_turn),
                               CASE(receive_unmapped),
                               CASE(target_unmapped),
                               CASE(never_signalled),
                               CASE(one_buffer_for_all_receives),
                               CASE(leaked_region),
                               CASE(unequal_mtus),
                               CASE(late_receive),
                               CASE(polling_once),
                               CASE(read_used_early),
                               CASE(receive_used_after_posting),
                               CASE(more_than_was_asked_for),
                               CASE(inline_unasked),
                               CASE(over_the_lock_limit),
                               CASE(grown_over_the_lock_limit),
                               CASE(cq_over_the_lock_limit)};
  return run_case(cases, sizeof cases / sizeof *cases, argc, argv);
}
