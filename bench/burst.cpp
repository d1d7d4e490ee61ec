// What gathering costs. Each side answers the other's eight Writes with eight of its own: in a
// burst, or with a poll before each so that none is held. It then polls, or only watches its
// memory. This prints the median seconds of half a round trip.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "endpoint.hpp"

namespace bench {
namespace {

constexpr size_t burst_size = 8;

struct Plan {
  bool is_burst;
  bool polls;
  uint64_t count;
};

double ping_pong(Side side, Channel peer, const Plan& plan) {
  enter_network(side);
  take_core(side);
  const Endpoint endpoint;
  const Region region = endpoint.register_memory(fresh_memory(2 * sizeof(uint64_t)));
  auto* words = static_cast<std::atomic<uint64_t>*>(region->addr);
  ibv_qp* qp = endpoint.connect(peer);
  const RemoteBuffer ours = RemoteBuffer::of(region);
  const RemoteBuffer theirs = peer.exchange(ours);

  // Only the last one carries the number.
  ibv_sge number{ours.address + sizeof(uint64_t), sizeof(uint64_t), region->lkey};
  const auto answer = [&](uint64_t turn) {
    words[1] = turn;
    for (size_t index = 0; index < burst_size; ++index) {
      while ((index == 0 || !plan.is_burst) && endpoint.poll()) {
      }
      ibv_send_wr write{.sg_list = &number,
                        .num_sge = index + 1 == burst_size ? 1 : 0,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .wr = {.rdma = {theirs.address, theirs.key}}};
      ibv_send_wr* refused = nullptr;
      require(ibv_post_send(qp, &write, &refused) == 0, "ibv_post_send");
    }
  };

  peer.meet();
  std::vector<double> seconds;
  for (uint64_t turn = 1; turn <= plan.count; ++turn) {
    const double start = wall_seconds();
    if (side == Side::client) answer(turn);
    while (words[0] != turn) {
      if (plan.polls) endpoint.poll();
    }
    if (side == Side::server) answer(turn);
    seconds.push_back(wall_seconds() - start);
  }
  peer.meet();
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2] / 2;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using bench::Side;
  const std::string_view way = argc == 4 ? argv[1] : "";
  const std::string_view wait = argc == 4 ? argv[2] : "";
  const bench::Plan plan{way == "burst", wait == "poll",
                         argc == 4 ? std::strtoul(argv[3], nullptr, 10) : 0};
  if ((way != "single" && !plan.is_burst) || (wait != "spin" && !plan.polls) || plan.count == 0) {
    std::fputs("usage: bench-burst burst|single poll|spin ROUND_TRIPS\n", stderr);
    return 2;
  }
  const bench::Child server(
      [&](bench::Channel parent) { bench::ping_pong(Side::server, parent, plan); });
  std::printf("%g\n", bench::ping_pong(Side::client, server.channel(), plan));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
