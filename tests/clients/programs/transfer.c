// An ordinary RDMA program: transfer [linger|overflow]. It writes a buffer to a child process,
// reads it back and tells the child, which checks it. With `linger` it stays connected until its
// input ends; with `overflow` it has a bug of its own.

#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { data_size = 1 << 20 };

struct Target {
  uint64_t address;
  uint32_t key;
  uint16_t port;
};

static char pattern(int index) { return (char)(index % 251); }

static void check_pattern(const char* data) {
  for (int index = 0; index < data_size; ++index) CHECK(data[index] == pattern(index));
}

static struct rdma_cm_id* create_endpoint(int flags, uint16_t port) {
  char service[8];
  snprintf(service, sizeof service, "%u", port);
  const struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo* address = NULL;
  CHECK(rdma_getaddrinfo("127.0.0.1", service, &hints, &address) == 0);
  struct ibv_qp_init_attr queues = {
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .sq_sig_all = 1};
  struct rdma_cm_id* id = NULL;
  CHECK(rdma_create_ep(&id, address, NULL, &queues) == 0);
  rdma_freeaddrinfo(address);
  return id;
}

static void serve(int parent) {
  struct rdma_cm_id* listener = create_endpoint(RAI_PASSIVE, 0);
  CHECK(rdma_listen(listener, 1) == 0);
  struct Target target = {.port = ntohs(rdma_get_src_port(listener))};
  CHECK(write(parent, &target, sizeof target) == sizeof target);

  struct rdma_cm_id* id = NULL;
  CHECK(rdma_get_request(listener, &id) == 0);
  char* data = calloc(1, data_size + 1);
  struct ibv_mr* region =
      ibv_reg_mr(id->pd, data, data_size + 1,
                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
  CHECK(region != NULL && rdma_post_recv(id, NULL, data + data_size, 1, region) == 0);
  target.address = (uintptr_t)data;
  target.key = region->rkey;
  CHECK(write(parent, &target, sizeof target) == sizeof target);
  CHECK(rdma_accept(id, NULL) == 0);

  struct ibv_wc completion;
  CHECK(rdma_get_recv_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
  check_pattern(data);
  CHECK(data[data_size] == pattern(1));
  CHECK(read(parent, &target, 1) == 0);

  CHECK(rdma_dereg_mr(region) == 0);
  rdma_destroy_ep(id);
  rdma_destroy_ep(listener);
  free(data);
}

static void await_completion(struct rdma_cm_id* id) {
  struct ibv_wc completion;
  CHECK(rdma_get_send_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
}

static void visit(int child, const char* mode) {
  struct Target target;
  CHECK(read(child, &target, sizeof target) == sizeof target);
  struct rdma_cm_id* id = create_endpoint(0, target.port);
  char* data = malloc(data_size);
  struct ibv_mr* region = rdma_reg_msgs(id, data, data_size);
  CHECK(region != NULL && rdma_connect(id, NULL) == 0);
  CHECK(read(child, &target, sizeof target) == sizeof target);

  for (int index = 0; index < data_size; ++index) data[index] = pattern(index);
  CHECK(rdma_post_write(id, NULL, data, data_size, region, 0, target.address, target.key) == 0);
  await_completion(id);
  memset(data, 0, data_size + (strcmp(mode, "overflow") == 0));
  CHECK(rdma_post_read(id, NULL, data, data_size, region, 0, target.address, target.key) == 0);
  await_completion(id);
  check_pattern(data);
  CHECK(rdma_post_send(id, NULL, data + 1, 1, region, 0) == 0);
  await_completion(id);

  CHECK(puts("transferred") >= 0 && fflush(stdout) == 0);
  if (strcmp(mode, "linger") == 0) CHECK(getchar() == EOF);
  close(child);
  CHECK(rdma_disconnect(id) == 0 && rdma_dereg_mr(region) == 0);
  rdma_destroy_ep(id);
  free(data);
}

int main(int argc, char** argv) {
  enum { patience_seconds = 25 };
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const pid_t child = fork();
  CHECK(child >= 0);
  alarm(patience_seconds);
  if (child == 0) {
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    close(ends[0]);
    serve(ends[1]);
    return 0;
  }
  close(ends[1]);
  visit(ends[0], argc > 1 ? argv[1] : "");
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  return 0;
}
