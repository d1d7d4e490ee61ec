// A bulk transfer through a bottleneck, alone and beside TCP.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "simulation.hpp"

namespace farwire::roce::simulated {
namespace {

constexpr double line_rate = 50e6;
constexpr Duration round_trip = 10ms;
constexpr Duration warm_up = 1s;
constexpr Duration measured = 5s;

// TCP Reno at its best: it learns of each loss within a round trip, never times out, and sends
// again only what was lost.
class RenoStream {
 public:
  RenoStream(Simulation& simulation, Path& path) : simulation_(simulation), path_(path) { send(); }
  uint64_t bytes() const { return bytes_; }

 private:
  static constexpr size_t segment_bytes = 1448;
  static constexpr size_t frame_bytes = 1538;

  void send() {
    for (; in_flight_ + 1 <= window_; ++in_flight_) {
      const bool arrives = path_.pass(simulation_.now(), frame_bytes).has_value();
      // Without jitter, a drop-tail queue favours whichever stream is in phase with it.
      const Instant heard = path_.busy_until + round_trip + simulation_.dice.up_to(200us);
      simulation_.at(heard, [this, arrives, number = next_++] { on_news(number, arrives); });
    }
  }

  void on_news(uint64_t number, bool arrived) {
    --in_flight_;
    if (arrived) bytes_ += segment_bytes;
    if (number >= recovery_end_) {
      if (arrived) {
        window_ += window_ < threshold_ ? 1 : 1 / window_;
      } else {
        window_ = threshold_ = std::max(window_ / 2, 2.0);
        recovery_end_ = next_;
      }
    }
    send();
  }

  Simulation& simulation_;
  Path& path_;
  double window_ = 10;
  double threshold_ = 1e9;
  unsigned in_flight_ = 0;
  uint64_t next_ = 0;
  uint64_t recovery_end_ = 0;
  uint64_t bytes_ = 0;
};

struct Scene {
  ibv_wr_opcode opcode;
  Duration queue;
  unsigned qps = 1;
  bool has_tcp = true;
  Duration marks_beyond = Duration::max();
};

// Payload, as parts of the line rate.
struct Shares {
  double roce;
  double tcp;
  uint64_t overflows;
};

Shares run(const Scene& scene) {
  constexpr uint32_t message_bytes = 1 << 16;
  Simulation simulation(1, {.delay = round_trip / 2, .batching = 50us});
  Path& narrow = scene.opcode == IBV_WR_RDMA_READ ? simulation.back : simulation.out;
  narrow.bits_per_second = line_rate;
  narrow.queue = scene.queue;
  narrow.marks_beyond = scene.marks_beyond;
  std::vector<Station*> clients;
  for (unsigned count = 0; count < scene.qps; ++count) {
    clients.push_back(&simulation.connect({.mtu = IBV_MTU_1024}).client);
  }
  std::optional<RenoStream> tcp;
  if (scene.has_tcp) tcp.emplace(simulation, narrow);

  const Request request{.opcode = scene.opcode, .local = {0, message_bytes}};
  for (Station* client : clients) {
    for (int count = 0; count < 16; ++count) client->post(request);
  }
  uint64_t bytes = 0;
  const auto run_for = [&](Duration time) {
    simulation.run_until(time, [&] {
      for (Station* client : clients) {
        while (const auto completion = client->poll()) {
          EXPECT_EQ(completion->status, IBV_WC_SUCCESS);
          bytes += message_bytes;
          client->post(request);
          if (completion->status != IBV_WC_SUCCESS) return true;
        }
      }
      return false;
    });
    const double capacity = line_rate / 8 * std::chrono::duration<double>(measured).count();
    return Shares{bytes / capacity, tcp ? tcp->bytes() / capacity : 0, narrow.overflows};
  };
  const Shares before = run_for(warm_up);
  const Shares after = run_for(measured);
  const Shares shares{after.roce - before.roce, after.tcp - before.tcp,
                      after.overflows - before.overflows};
  fmt::print("{} on {} QPs, a queue of {} ms: RoCE {:.2f}, TCP {:.2f} of the line rate\n",
             scene.opcode == IBV_WR_RDMA_READ ? "Reads" : "Writes", scene.qps, scene.queue / 1ms,
             shares.roce, shares.tcp);
  return shares;
}

void expect_a_quarter_each(const Scene& scene) {
  const Shares shares = run(scene);
  EXPECT_GE(shares.roce, 0.25);
  EXPECT_GE(shares.tcp, 0.25);
}

TEST(Bottleneck, WritesAndTcpEachGetAQuarter) {
  for (const Duration queue : {round_trip / 2, round_trip, 4 * round_trip}) {
    expect_a_quarter_each({IBV_WR_RDMA_WRITE, queue});
  }
}

TEST(Bottleneck, ReadsAndTcpEachGetAQuarter) {
  for (const Duration queue : {round_trip / 2, round_trip, 4 * round_trip}) {
    expect_a_quarter_each({IBV_WR_RDMA_READ, queue});
  }
}

TEST(Bottleneck, ManyQpsPressNoHarderThanOne) {
  expect_a_quarter_each({.opcode = IBV_WR_RDMA_WRITE, .queue = round_trip, .qps = 8});
}

TEST(Bottleneck, AStreamAloneFillsMostOfIt) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    EXPECT_GE(run({.opcode = opcode, .queue = round_trip, .has_tcp = false}).roce, 0.7);
  }
}

TEST(Bottleneck, CongestionMarksKeepTheQueueFromOverflowing) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    const Shares shares = run(
        {.opcode = opcode, .queue = 3 * round_trip, .has_tcp = false, .marks_beyond = round_trip});
    EXPECT_EQ(shares.overflows, 0U);
    EXPECT_GE(shares.roce, 0.7);
  }
}

TEST(Timeout, IsNotInflatedByAPauseOfThisProcess) {
  Flow flow(64);
  flow.on_round_trip(100us);
  flow.on_round_trip(60s);
  EXPECT_LT(flow.retransmission_timeout(), 5ms);
}

TEST(Timeout, GrowsUntilALongPathCanBeMeasured) {
  Flow flow(64);
  Instant now{1s};
  for (int round = 0; round < 4; ++round, now += 300ms) {
    for (int qp = 0; qp < 10; ++qp) flow.on_timeout(now, now);
  }
  EXPECT_EQ(flow.retransmission_timeout(), 320ms);
  flow.on_round_trip(200ms);
  EXPECT_EQ(flow.round_trip(), 200ms);
}

}  // namespace
}  // namespace farwire::roce::simulated
