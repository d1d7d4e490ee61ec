// The C++ API beside raw verbs: bench-api ROW. Run it under the launcher, so that both use one
// engine. The two take turns in short blocks, and so meet the same placement of the cores. It
// prints lines of a name and a number.
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <deque>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "farwire/farwire.hpp"
#include "process.hpp"

namespace bench {
namespace {

using namespace farwire;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t mebibyte = size_t{1} << 20;
const std::vector<std::string> addresses{"127.0.0.1:7001", "127.0.0.1:7002", "127.0.0.1:7003",
                                         "127.0.0.1:7004"};

void print(const char* name, double value) { std::printf("%s %.9g\n", name, value); }

double percentile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(static_cast<double>(values.size()) * fraction)];
}

Connection meet(Side side) {
  if (side == Side::server) return listen("127.0.0.1:7000").accept();
  return connect("127.0.0.1:7000", {.wait_for_listener = true});
}

void spin_until(uint64_t& word, uint64_t value) {
  while (std::atomic_ref(word).load(std::memory_order_acquire) != value) continue;
}

// Verbs as an expert would use it: inline data, few completions, and memory that peers can map.
class Raw {
 public:
  Raw(Side side, Channel peer) {
    const rdma_addrinfo hints{.ai_flags = side == Side::server ? RAI_PASSIVE : 0,
                              .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* info = nullptr;
    ibv_qp_init_attr wanted{.cap = {128, 32, 1, 1, 64}, .qp_type = IBV_QPT_RC};
    require(rdma_getaddrinfo("127.0.0.1", "7100", &hints, &info) == 0, "rdma_getaddrinfo");
    require(rdma_create_ep(&id_, info, nullptr, &wanted) == 0, "rdma_create_ep");
    if (side == Side::server) require(rdma_listen(id_, 1) == 0, "rdma_listen");
    peer.meet();
    if (side == Side::server) require(rdma_get_request(id_, &id_) == 0, "rdma_get_request");
    region_ = rdma_reg_write(id_, memory.data(), memory.bytes().size());
    require(region_ != nullptr, "rdma_reg_write");
    for (int count = 0; count < 32; ++count) post_receive();
    require((side == Side::server ? rdma_accept : rdma_connect)(id_, nullptr) == 0, "connecting");
    far_ = peer.exchange(reinterpret_cast<uintptr_t>(memory.data()));
    key_ = peer.exchange(region_->rkey);
  }

  void write_word(uint64_t value) { post(IBV_WR_RDMA_WRITE, &value, 8, IBV_SEND_INLINE, 32); }
  void write_block() { post(IBV_WR_RDMA_WRITE, memory.data(), mebibyte, 0, 1); }
  void send(uint64_t value) {
    post(IBV_WR_SEND, &value, 8, IBV_SEND_INLINE, 32);
    for (; used_receives_ != 0; --used_receives_) post_receive();
  }
  void receive() {
    take_completion(id_->recv_cq);
    ++used_receives_;
  }

  Region<uint64_t> memory{mebibyte / 8};

 private:
  void post(ibv_wr_opcode opcode, void* data, uint32_t size, unsigned flags, unsigned period) {
    const bool is_signalled = ++posted_ % period == 0;
    ibv_sge segment{reinterpret_cast<uintptr_t>(data), size, region_->lkey};
    ibv_send_wr request{.sg_list = &segment,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = flags | (is_signalled ? IBV_SEND_SIGNALED : 0),
                        .wr = {.rdma = {far_, key_}}};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(id_->qp, &request, &refused) == 0, "ibv_post_send");
    // One completion stays behind, so that this never waits for a round trip.
    if (is_signalled && std::exchange(has_signalled_, true)) take_completion(id_->send_cq);
  }
  void post_receive() {
    require(rdma_post_recv(id_, nullptr, &memory[64], 8, region_) == 0, "rdma_post_recv");
  }
  static void take_completion(ibv_cq* queue) {
    ibv_wc completion;
    while (ibv_poll_cq(queue, 1, &completion) == 0) continue;
    require(completion.status == IBV_WC_SUCCESS, "a work request");
  }

  rdma_cm_id* id_ = nullptr;
  ibv_mr* region_ = nullptr;
  uint64_t far_ = 0;
  uint32_t key_ = 0;
  unsigned posted_ = 0, used_receives_ = 0;
  bool has_signalled_ = false;
};

// Both sides call it. It prints the median time of a step of each kind, over `parts`.
template <class Ours, class Theirs>
void compare(Side side, Channel peer, int steps, int parts, Ours ours, Theirs theirs) {
  constexpr int blocks = 41;
  uint64_t number = 0;
  const auto time = [&](auto& step) {
    peer.meet();
    for (int count = 0; count < steps / 10 + 1; ++count) step(++number);
    const double start = wall_seconds();
    for (int count = 0; count < steps; ++count) step(++number);
    return (wall_seconds() - start) / steps / parts;
  };
  std::vector<double> our_times, their_times, ratios, differences;
  for (int block = 0; block < blocks; ++block) {
    our_times.push_back(time(ours));
    their_times.push_back(time(theirs));
    ratios.push_back(our_times.back() / their_times.back());
    differences.push_back(our_times.back() - their_times.back());
  }
  peer.meet();
  if (side == Side::server) return;
  print("ours", percentile(our_times, 0.5));
  print("theirs", percentile(their_times, 0.5));
  print("ratio", percentile(ratios, 0.5));
  print("difference", percentile(differences, 0.5));
}

// A round trip, in which each side tells the other a number.
auto ping_pong(Side side, auto tell, auto hear) {
  return [=](uint64_t number) {
    if (side == Side::server) hear(number);
    tell(number);
    if (side == Side::client) hear(number);
  };
}

struct Puts {
  explicit Puts(Side side) : connection(meet(side)) {
    connection.send(connection.share(memory));
    far = connection.receive().as<RemotePtr<uint64_t>>();
  }
  auto round_trip(Side side) {
    return ping_pong(
        side, [this](uint64_t number) { connection.put(far, number); },
        [this](uint64_t number) { spin_until(memory[0], number); });
  }

  Region<uint64_t> memory{mebibyte / 8};
  Connection connection;
  RemotePtr<uint64_t> far;
};

void put_latency(Side side, Channel peer) {
  Puts puts(side);
  Raw raw(side, peer);
  compare(side, peer, 20'000, 2, puts.round_trip(side),
          ping_pong(
              side, [&](uint64_t number) { raw.write_word(number); },
              [&](uint64_t number) { spin_until(raw.memory[0], number); }));
}

// Both move the same pages, whose place in the caches would otherwise decide.
void put_bandwidth(Side side, Channel peer) {
  Connection connection = meet(side);
  Raw raw(side, peer);
  std::ranges::fill(raw.memory, 1);
  const auto far = peer.exchange(connection.share(raw.memory));
  const bool writes = side == Side::client;
  compare(
      side, peer, 200, 1, [&](uint64_t) { writes ? connection.put(far, raw.memory) : void(); },
      [&](uint64_t) { writes ? raw.write_block() : void(); });
}

void call_latency(Side side, Channel peer) {
  Connection connection = meet(side);
  Raw raw(side, peer);
  connection.on(1, [](ActiveMessage& call) { call.reply(call.message()); });
  const auto call = [&](uint64_t number) {
    side == Side::client ? (void)connection.call(1, number) : (void)connection.poll(forever);
  };
  compare(side, peer, connection.route().wire == "shm" ? 10'000 : 400, 2, call,
          ping_pong(
              side, [&](uint64_t number) { raw.send(number); }, [&](uint64_t) { raw.receive(); }));
}

void reflective_latency(Side side, Channel peer) {
  Puts puts(side);
  const int id = side == Side::client ? 0 : 1;
  ReflectiveMemory memory({.members = {addresses[0], addresses[1]}, .id = id, .size = 8192});
  memory.wait_for_members(2);
  auto& theirs = *reinterpret_cast<uint64_t*>(memory.data() + (id == 0 ? 4096 : 0));
  compare(side, peer, 20'000, 2,
          ping_pong(
              side, [&](uint64_t number) { memory.write(id == 0 ? 0 : 4096, number); },
              [&](uint64_t number) { spin_until(theirs, number); }),
          puts.round_trip(side));
}

// Of connections that have used all of their buffers. The first few pay for what all share.
void connection_memory(Side side, Channel peer) {
  constexpr size_t few = 8, many = 200;
  std::optional<Listener> listener;
  if (side == Side::server) listener = listen("127.0.0.1:7000");
  peer.meet();
  const std::vector<std::byte> large(200'000);
  std::vector<Connection> connections;
  double before = 0;
  while (connections.size() < few + many) {
    if (connections.size() == few) before = memory_bytes();
    Connection& added =
        connections.emplace_back(listener ? listener->accept() : connect("127.0.0.1:7000"));
    added.send(large);
    added.receive();
    for (int count = 0; count < 200; ++count) added.send(count);
    for (int count = 0; count < 200; ++count) added.receive();
  }
  if (side == Side::client) print("kibibytes", (memory_bytes() - before) / many / 1024);
  peer.meet();
}

// From the start of a put until the initiator knows that it has landed.
void busy_target(Side side, Channel peer) {
  Puts puts(side);
  if (side == Side::server) return spin_until(puts.memory[1], 1), peer.meet();
  std::vector<double> times;
  for (const double end = wall_seconds() + 2; wall_seconds() < end;) {
    const double start = wall_seconds();
    puts.connection.put(puts.far, times.size());
    puts.connection.flush();
    times.push_back(wall_seconds() - start);
    while (wall_seconds() < start + 200e-6) continue;
  }
  puts.connection.put(puts.far + 1, 1);
  print("median", percentile(times, 0.5) * 1e6);
  print("tail", percentile(times, 0.999) * 1e6);
  peer.meet();
}

// Each member writes 256 bytes at the start of each frame. It misses a frame if, at the start of
// the next, some other member's record is not there.
void frames() {
  constexpr uint64_t count = 2000;
  using Record = std::array<uint64_t, 32>;
  const auto play = [&](int id, Channel parent) {
    ReflectiveMemory memory({.members = addresses, .id = id, .size = 4 * sizeof(Record)});
    memory.wait_for_members(4);
    parent.meet();
    const auto start = parent.receive<Clock::time_point>();
    int missed = 0;
    for (uint64_t frame = 1; frame <= count; ++frame) {
      std::this_thread::sleep_until(start + frame * 1ms);
      const auto all = memory.read<std::array<Record, 4>>(0);
      missed += std::ranges::any_of(all, [&](const Record& it) { return it[0] + 1 < frame; });
      memory.write(id * sizeof(Record), Record{frame});
    }
    parent.send(missed);
    parent.meet();
  };
  std::deque<Child> members;
  for (int id = 0; id < 4; ++id) members.emplace_back([&](Channel parent) { play(id, parent); });
  for (const Child& member : members) member.channel().meet();
  const auto start = Clock::now() + 10ms;
  for (const Child& member : members) member.channel().send(start);
  int missed = 0;
  for (const Child& member : members) missed += member.channel().receive<int>();
  print("percent", 100.0 * missed / (4 * count));
}

// The CPU time of a writer's process for a frame of 100 variables to two other members.
void small_writes(bool flushes) {
  constexpr uint64_t count = 1000;
  const auto join = [](int id) {
    ReflectiveMemory memory(
        {.members = {addresses.begin(), addresses.begin() + 3}, .id = id, .size = 1600});
    memory.wait_for_members(3);
    return memory;
  };
  std::deque<Child> readers;
  for (const int id : {1, 2}) readers.emplace_back([&](Channel) { join(id).wait_notification(); });
  ReflectiveMemory memory = join(0);
  const auto start = Clock::now();
  const std::clock_t before = std::clock();
  for (uint64_t frame = 1; frame <= count; ++frame) {
    for (size_t offset = 0; offset < memory.size(); offset += 16) memory.write(offset, frame);
    if (flushes) memory.flush();
    std::this_thread::sleep_until(start + frame * 1ms);
  }
  print("cpu", 1e6 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / count);
  memory.notify(0);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  const std::map<std::string, void (*)(Side, Channel)> rows{
      {"put-lat", put_latency},        {"put-bw", put_bandwidth},     {"call", call_latency},
      {"reflect", reflective_latency}, {"memory", connection_memory}, {"busy", busy_target}};
  const std::string row = argc == 2 ? argv[1] : "";
  if (row == "frames") return frames(), 0;
  if (row == "small" || row == "small-flushed") return small_writes(row != "small"), 0;
  if (!rows.contains(row)) throw std::invalid_argument("usage: bench-api ROW");
  const Child server([&](Channel peer) {
    take_core(Side::server);
    rows.at(row)(Side::server, peer);
  });
  take_core(Side::client);
  rows.at(row)(Side::client, server.channel());
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-api: %s\n", error.what());
  return 1;
}
