// Requests on memory from malloc: that was freed, for AddressSanitizer, or never set, for Valgrind.

#include "scene.h"

// The whole buffer of one end becomes a block from malloc.
static char* allocate_for(struct End* end) {
  end->buffer = malloc(buffer_size);
  register_buffer(end, full_access);
  return end->buffer;
}

static void source(bool wrong) {
  connect_ends();
  char* block = allocate_for(&near);
  const struct Request write = request(IBV_WR_RDMA_WRITE, 100);
  if (wrong) free(block);
  perform(write);
}

static void target(bool wrong) {
  connect_ends();
  char* block = allocate_for(&far);
  const struct Request write = request(IBV_WR_RDMA_WRITE, 100),
                       read = request(IBV_WR_RDMA_READ, 100);
  if (wrong) free(block);
  perform(write);
  perform(read);
}

static void posted_receive(bool wrong) {
  connect_ends();
  char* block = allocate_for(&far);
  memset(near.buffer, 'a', buffer_size);
  post_receive(0, buffer_size);
  if (wrong) free(block);
  perform(request(IBV_WR_SEND, 100));
  complete(&far);
  CHECK(far.buffer[99] == 'a');
}

// Only the bytes that have arrived may be looked at.
static void beyond_the_message(bool wrong) {
  posted_receive(false);
  if (far.buffer[wrong ? 100 : 99] == 'a') puts("it is there");
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(source), CASE(target), CASE(posted_receive),
                               CASE(beyond_the_message)};
  return run_case(cases, sizeof cases / sizeof *cases, argc, argv);
}
