// What 1,000 rdma_cm connections cost the process that has made them, once each has carried a
// Write and fallen idle.
#include <rdma/rdma_verbs.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "process.hpp"

namespace bench {
namespace {

constexpr size_t connection_count = 1000;
constexpr size_t message_size = size_t{256} << 10;

struct Remote {
  uint64_t address;
  uint32_t key;
};

// An endpoint with queues of the depth that perftest takes. It lasts as long as the process.
rdma_cm_id* make_endpoint(int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  require(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address) == 0, "rdma_getaddrinfo");
  rdma_cm_id* id = nullptr;
  require(rdma_create_ep(&id, address, nullptr, nullptr) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(address);
  return id;
}

// One buffer and one CQ for all of a process's connections.
class Resources {
 public:
  void give_qp_to(rdma_cm_id* id) {
    if (cq == nullptr) cq = ibv_create_cq(id->verbs, 256, nullptr, nullptr, 0);
    require(cq != nullptr, "ibv_create_cq");
    ibv_qp_init_attr wanted{
        .send_cq = cq, .recv_cq = cq, .cap = {128, 128, 1, 1}, .qp_type = IBV_QPT_RC};
    require(rdma_create_qp(id, nullptr, &wanted) == 0, "rdma_create_qp");
    if (region == nullptr) region = rdma_reg_write(id, buffer_.data(), buffer_.size());
    require(region != nullptr, "rdma_reg_write");
  }

  ibv_cq* cq = nullptr;
  ibv_mr* region = nullptr;

 private:
  std::vector<std::byte> buffer_ = std::vector<std::byte>(message_size);
};

void serve(Channel parent) {
  static Resources resources;
  rdma_cm_id* listener = make_endpoint(RAI_PASSIVE);
  require(rdma_listen(listener, 0) == 0, "rdma_listen");
  parent.meet();
  for (size_t count = 0; count <= connection_count; ++count) {
    rdma_cm_id* id = nullptr;
    require(rdma_get_request(listener, &id) == 0, "rdma_get_request");
    resources.give_qp_to(id);
    require(rdma_accept(id, nullptr) == 0, "rdma_accept");
    parent.send(
        Remote{reinterpret_cast<uintptr_t>(resources.region->addr), resources.region->rkey});
  }
}

void connect_and_write(Resources& resources, Channel server) {
  rdma_cm_id* id = make_endpoint(0);
  resources.give_qp_to(id);
  require(rdma_connect(id, nullptr) == 0, "rdma_connect");
  const auto remote = server.receive<Remote>();
  require(rdma_post_write(id, nullptr, resources.region->addr, message_size, resources.region,
                          IBV_SEND_SIGNALED, remote.address, remote.key) == 0,
          "rdma_post_write");
  ibv_wc completion{};
  while (ibv_poll_cq(resources.cq, 1, &completion) == 0) {
  }
  if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error("a Write failed");
}

void measure() {
  allow_many_descriptors();
  const Child server(serve);
  server.channel().meet();

  Resources resources;
  connect_and_write(resources, server.channel());
  const double before = memory_bytes();
  for (size_t count = 0; count < connection_count; ++count) {
    connect_and_write(resources, server.channel());
  }
  const std::filesystem::directory_iterator threads("/proc/self/task");
  std::printf("kibibytes %g\nthreads %td\n", (memory_bytes() - before) / connection_count / 1024,
              std::distance(begin(threads), end(threads)) - 1);
}

}  // namespace
}  // namespace bench

int main() try { bench::measure(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
