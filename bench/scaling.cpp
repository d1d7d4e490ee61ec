// What some work costs at a given size: bench-scaling WORK COUNT. It prints lines of "name value":
// the seconds, with clearing up, and the bytes that the process grew by.
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "endpoint.hpp"

namespace bench {
namespace {

class Meter {
 public:
  void note_peak() { bytes_ = memory_bytes() - bytes_; }
  void report() const { std::printf("seconds %f\nbytes %f\n", wall_seconds() - start_, bytes_); }

 private:
  double bytes_ = memory_bytes();
  double start_ = wall_seconds();
};

void connect_qps(size_t count) {
  const Child server([&](Channel client) {
    Endpoint endpoint;
    for (size_t made = 0; made <= count; ++made) endpoint.receive(endpoint.connect(client));
  });
  Endpoint endpoint;
  endpoint.send(endpoint.connect(server.channel()));
  Meter meter;
  std::vector<ibv_qp*> qps;
  while (qps.size() < count) endpoint.send(qps.emplace_back(endpoint.connect(server.channel())));
  meter.note_peak();
  for (ibv_qp* qp : qps) ibv_destroy_qp(qp);
  meter.report();
}

void register_regions(size_t count) {
  const size_t size = getpagesize();
  const Endpoint endpoint;
  const auto memory = fresh_memory(count * size);
  std::ranges::fill(memory, std::byte{1});
  Meter meter;
  std::vector<Region> regions;
  while (regions.size() < count) {
    regions.push_back(endpoint.register_memory(memory.subspan(regions.size() * size, size)));
  }
  meter.note_peak();
  regions.clear();
  meter.report();
}

// The memory is the server's.
void serve_processes(size_t count) {
  std::deque<Child> clients;
  while (clients.size() <= count) {
    clients.emplace_back([](Channel server) {
      server.meet();
      Endpoint endpoint;
      endpoint.send(endpoint.connect(server));
    });
  }
  Endpoint endpoint;
  const auto serve = [&](const Child& client) {
    client.channel().meet();
    endpoint.receive(endpoint.connect(client.channel()));
  };
  serve(clients.front());
  Meter meter;
  std::for_each(clients.begin() + 1, clients.end(), serve);
  meter.note_peak();
  clients.clear();
  meter.report();
}

rdma_cm_id* make_endpoint(int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  require(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address) == 0, "rdma_getaddrinfo");
  ibv_qp_init_attr wanted{.cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC};
  rdma_cm_id* id = nullptr;
  require(rdma_create_ep(&id, address, nullptr, &wanted) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(address);
  return id;
}

// As fast as they can be made. They stay open until the last is.
void make_connections(size_t count) {
  const Child server([&](Channel client) {
    rdma_cm_id* listener = make_endpoint(RAI_PASSIVE);
    require(rdma_listen(listener, 0) == 0, "rdma_listen");
    client.meet();
    for (rdma_cm_id* id = nullptr; rdma_get_request(listener, &id) == 0;) rdma_accept(id, nullptr);
  });
  server.channel().meet();
  std::vector<rdma_cm_id*> ids;
  const auto connect = [&] {
    require(rdma_connect(ids.emplace_back(make_endpoint(0)), nullptr) == 0, "rdma_connect");
  };
  connect();
  Meter meter;
  while (ids.size() <= count) connect();
  meter.note_peak();
  for (rdma_cm_id* id : ids) rdma_destroy_ep(id);
  meter.report();
}

// Each thread has a QP and a CQ of its own, and writes eight bytes at a time to a passive peer.
void write_from_threads(size_t count) {
  constexpr int writes = 2'000'000;
  const size_t page = getpagesize();
  const Child target([&](Channel writer) {
    const Endpoint endpoint;
    for (size_t made = 0; made < count; ++made) {
      endpoint.connect(writer);
      writer.send(RemoteBuffer::of(*new Region(endpoint.register_memory(fresh_memory(page)))));
    }
  });
  struct Writer {
    Endpoint endpoint;
    ibv_qp* qp = nullptr;
    RemoteBuffer remote{};
    Region source = endpoint.register_memory(fresh_memory(8));
  };
  std::deque<Writer> writers(count);
  for (Writer& writer : writers) {
    writer.qp = writer.endpoint.connect(target.channel());
    writer.remote = target.channel().receive<RemoteBuffer>();
  }
  Meter meter;
  std::vector<std::jthread> threads;
  for (Writer& writer : writers) {
    threads.emplace_back([&writer] {
      Endpoint endpoint = writer.endpoint;  // Its counts must not share a cache line.
      for (int done = 0; done < writes; ++done)
        endpoint.write(writer.qp, writer.source, writer.remote);
    });
  }
  threads.clear();
  meter.note_peak();
  meter.report();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  const std::map<std::string, void (*)(size_t)> works{{"qps", connect_qps},
                                                      {"regions", register_regions},
                                                      {"processes", serve_processes},
                                                      {"connections", make_connections},
                                                      {"threads", write_from_threads}};
  if (argc != 3 || !works.contains(argv[1])) {
    std::fputs("usage: bench-scaling qps|regions|processes|connections|threads COUNT\n", stderr);
    return 2;
  }
  allow_many_descriptors();
  works.at(argv[1])(std::stoul(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
