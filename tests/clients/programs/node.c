// One end of a connection that a test drives. Each line of its input gets one of output:
//   listen PORT | accept | connect ADDRESS PORT | write NUMBER | peek | event | port-event DEVICE
//   datagrams | send-datagram QP | count-datagrams
// `write` puts the number in the peer's memory and reads it back, and `peek` shows our own.

#include <poll.h>

#include "scene.h"

struct Offer {
  uint64_t address;
  uint64_t key;
};
static struct Offer ours, theirs;
static uint64_t words[3];  // The peer's target, our source, and what we read back.

static enum rdma_cm_event_type next_event(void) {
  struct rdma_cm_event* event = NULL;
  CHECK(rdma_get_cm_event(channel, &event) == 0);
  const enum rdma_cm_event_type type = event->event;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) near.id = event->id;
  if (event->param.conn.private_data_len >= sizeof theirs && theirs.address == 0) {
    memcpy(&theirs, event->param.conn.private_data, sizeof theirs);
  }
  rdma_ack_cm_event(event);
  return type;
}

static void prepare_end(void) {
  pd = near.id->pd;
  CHECK((near.cq = ibv_create_cq(near.id->verbs, cq_depth, NULL, NULL, 0)) != NULL);
  CHECK((near.region = ibv_reg_mr(pd, words, sizeof words, full_access)) != NULL);
  uint8_t timeout = 16;  // Its retries last 2.1 s.
  rdma_set_option(near.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
  attach_qp(&near);
  ours = (struct Offer){(uintptr_t)words, near.region->rkey};
  terms.private_data = &ours;
  terms.private_data_len = sizeof ours;
}

static struct sockaddr_in address_of(const char* ip, int port) {
  return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(ip)}};
}

static const char* connect_to(struct sockaddr_in address) {
  theirs.address = 0;
  CHECK(rdma_create_id(channel, &near.id, NULL, RDMA_PS_TCP) == 0);
  CHECK(rdma_resolve_addr(near.id, NULL, (struct sockaddr*)&address, 1000) == 0);
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  resolve_route();
  prepare_end();
  CHECK(rdma_connect(near.id, &terms) == 0);
  return rdma_event_str(next_event());
}

static enum ibv_wc_status move_word(enum ibv_wr_opcode opcode, const uint64_t* word) {
  struct Request one = {.work = {.num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED},
                        .piece = {{(uintptr_t)word, sizeof *word, near.region->lkey}}};
  one.work.wr.rdma.remote_addr = theirs.address;
  one.work.wr.rdma.rkey = (uint32_t)theirs.key;
  post(one);
  struct ibv_wc result;
  CHECK(completes_within(&near, 20, &result));
  return result.status;
}

static const char* write_number(uint64_t number) {
  words[1] = number;
  enum ibv_wc_status status = move_word(IBV_WR_RDMA_WRITE, &words[1]);
  if (status == IBV_WC_SUCCESS) status = move_word(IBV_WR_RDMA_READ, &words[2]);
  CHECK(status != IBV_WC_SUCCESS || words[2] == number);
  return ibv_wc_status_str(status);
}

// It does not wait, so it shows that the event was there when `farwire fault` returned.
static const char* port_event(int device) {
  struct ibv_context** devices = rdma_get_devices(NULL);
  struct ibv_context* opened = devices[device];
  rdma_free_devices(devices);
  struct pollfd waiting = {opened->async_fd, POLLIN};
  struct ibv_async_event event;
  if (poll(&waiting, 1, 0) != 1 || ibv_get_async_event(opened, &event) != 0) return "none";
  ibv_ack_async_event(&event);
  return ibv_event_type_str(event.event_type);
}

static void open_for_datagrams(void) {
  create_qps(IBV_QPT_UD);
  bring_both_up();
  for (size_t offset = 0; offset < 256; offset += 64) post_receive(offset, 64);
  CHECK((handle = ibv_create_ah(pd, &near.attributes.ah_attr)) != NULL);
}

static void send_datagram(uint32_t qp_number) {
  struct Request one = request(IBV_WR_SEND, 8);
  one.work.wr.ud.ah = handle;
  one.work.wr.ud.remote_qpn = qp_number;
  one.work.wr.ud.remote_qkey = queue_key;
  perform(one);
}

int main(void) {
  CHECK((channel = rdma_create_event_channel()) != NULL);
  for (char line[80]; fgets(line, sizeof line, stdin) != NULL; fflush(stdout)) {
    const char* last = strrchr(line, ' ');
    const int number = last != NULL ? (int)strtol(last, NULL, 10) : 0;
    const char* command = strtok(line, " \n");
    if (strcmp(command, "listen") == 0) {
      struct sockaddr_in address = address_of("0.0.0.0", number);
      CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
      CHECK(rdma_bind_addr(listener, (struct sockaddr*)&address) == 0);
      puts(rdma_listen(listener, 4) == 0 ? "listening" : "failed");
    } else if (strcmp(command, "accept") == 0) {
      CHECK(next_event() == RDMA_CM_EVENT_CONNECT_REQUEST);
      prepare_end();
      CHECK(rdma_accept(near.id, &terms) == 0);
      puts(rdma_event_str(next_event()));
    } else if (strcmp(command, "connect") == 0) {
      puts(connect_to(address_of(strtok(NULL, " "), number)));
    } else if (strcmp(command, "write") == 0) {
      puts(write_number(number));
    } else if (strcmp(command, "datagrams") == 0) {
      open_for_datagrams();
      printf("%u\n", far.qp->qp_num);
    } else if (strcmp(command, "send-datagram") == 0) {
      send_datagram(number);
      puts("success");
    } else if (strcmp(command, "count-datagrams") == 0) {
      int count = 0;
      for (struct ibv_wc result; completes_within(&far, count == 0 ? 5 : 0.1, &result);) ++count;
      printf("%d\n", count);
    } else if (strcmp(command, "peek") == 0) {
      printf("%d\n", (int)__atomic_load_n(&words[0], __ATOMIC_ACQUIRE));
    } else {
      puts(strcmp(command, "event") == 0 ? rdma_event_str(next_event()) : port_event(number));
    }
  }
  return 0;
}
