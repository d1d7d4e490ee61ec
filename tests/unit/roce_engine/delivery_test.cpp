// Random traffic in both directions over a faulty network. A seed decides everything about a run.
// FARWIRE_SEED=N replays one, and FARWIRE_SEEDS=N tries that many.
#include <gtest/gtest.h>

#include <cstdlib>

#include "workload.hpp"

namespace farwire::roce::simulated {
namespace {

struct Faults {
  double loss;
  double duplication;
  double reordering;
};

class Traffic {
 public:
  Traffic(uint64_t seed, ibv_qp_type type, Faults most) : simulation_(seed) {
    Dice& dice = simulation_.dice;
    const Duration delay = dice.one_of<Duration>({5us, 100us, 5ms});
    for (Path* path : {&simulation_.out, &simulation_.back}) {
      *path = {.delay = delay,
               .loss = most.loss * dice.one_of({0.1, 0.5, 1.0, 1.0}),
               .duplication = most.duplication * dice.one_of({0.1, 1.0}),
               .reordering = most.reordering * dice.one_of({0.1, 1.0}),
               .longest_detour = delay * dice.one_of({1, 4, 100}),
               .batching = dice.one_of<Duration>({1ns, 10us, 300us})};
    }
    const uint32_t pairs = dice.one_of({1, 1, 3});
    for (uint32_t index = 0; index < pairs; ++index) {
      const ibv_mtu mtu = dice.one_of({IBV_MTU_256, IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096});
      const QpOptions options{.type = type,
                              .mtu = mtu,
                              .first_psn = (1U << 24) - 1 - dice.below(60),  // Every run wraps.
                              .timeout = 20,
                              .reads_in_flight = dice.one_of<uint8_t>({1, 2, 16, 128}),
                              .memory_bytes = Workload::memory_for(mtu)};
      const auto [client, server] = simulation_.connect(options);
      Workload& out = workloads.emplace_back(simulation_, client, server, options, 120 / pairs);
      Workload& back = workloads.emplace_back(simulation_, server, client, options, 120 / pairs);
      ends_.push_back({client, out, back});
      ends_.push_back({server, back, out});
    }
  }

  // Until every request has completed and the last stray packet has arrived.
  void run() {
    ASSERT_TRUE(simulation_.run_until(1h, [&] { return serve() || testing::Test::HasFailure(); }))
        << "the traffic has stalled";
    simulation_.run_until(1h, [&] {
      serve();
      return testing::Test::HasFailure();
    });
    if (testing::Test::HasFailure()) return;
    for (Workload& workload : workloads) workload.check_memory();
    for (const End& end : ends_) {
      EXPECT_EQ(end.station.state(), IBV_QPS_RTS);
      EXPECT_EQ(simulation_.deadline(), never);
    }
    EXPECT_TRUE(simulation_.windows_are_empty());
  }

  std::deque<Workload> workloads;

 private:
  struct End {
    Station& station;
    Workload& sending;
    Workload& receiving;
  };

  bool serve() {
    bool is_done = true;
    for (const End& end : ends_) {
      while (const auto completion = end.station.poll()) {
        if (completion->status != IBV_WC_SUCCESS) {
          ADD_FAILURE() << "request " << completion->wr_id << " has status " << completion->status;
          return false;
        }
        if ((completion->opcode & IBV_WC_RECV) != 0) {
          end.receiving.on_received(*completion);
        } else {
          end.sending.on_sent(*completion);
        }
      }
      end.sending.post();
      is_done &= end.sending.is_done();
    }
    return is_done;
  }

  Simulation simulation_;
  std::vector<End> ends_;
};

std::optional<uint64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::optional(std::stoull(text)) : std::nullopt;
}

void for_each_seed(ibv_qp_type type, Faults most, void (*check)(const Workload&)) {
  const auto only = number_in("FARWIRE_SEED");
  const uint64_t last = only.value_or(number_in("FARWIRE_SEEDS").value_or(20));
  for (uint64_t seed = only.value_or(1); seed <= last && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("FARWIRE_SEED=" + std::to_string(seed));
    Traffic traffic(seed, type, most);
    traffic.run();
    if (testing::Test::HasFailure()) return;
    for (const Workload& workload : traffic.workloads) check(workload);
  }
}

void expect_once_and_in_order(const Workload& workload) {
  EXPECT_TRUE(workload.kept_order());
  EXPECT_EQ(workload.received(), workload.messages());
}

TEST(ReliableDelivery, OnAPerfectNetwork) {
  for_each_seed(IBV_QPT_RC, {}, expect_once_and_in_order);
}

TEST(ReliableDelivery, WithLoss) {
  for_each_seed(IBV_QPT_RC, {.loss = 0.2}, expect_once_and_in_order);
}

TEST(ReliableDelivery, WithDuplication) {
  for_each_seed(IBV_QPT_RC, {.duplication = 0.3}, expect_once_and_in_order);
}

TEST(ReliableDelivery, WithReordering) {
  for_each_seed(IBV_QPT_RC, {.reordering = 0.3}, expect_once_and_in_order);
}

TEST(ReliableDelivery, WithEveryFault) {
  for_each_seed(IBV_QPT_RC, {0.2, 0.2, 0.2}, expect_once_and_in_order);
}

TEST(UnreliableDelivery, LossLeavesWholeMessagesInOrder) {
  for_each_seed(IBV_QPT_UC, {.loss = 0.2}, [](const Workload& workload) {
    EXPECT_TRUE(workload.kept_order());
    EXPECT_GT(workload.received(), 0U);
  });
}

// UC takes any PSN on a first packet, so a message may come twice or late.
TEST(UnreliableDelivery, NoFaultCorruptsAMessage) {
  for_each_seed(IBV_QPT_UC, {0.2, 0.2, 0.2},
                [](const Workload& workload) { EXPECT_GT(workload.received(), 0U); });
}

}  // namespace
}  // namespace farwire::roce::simulated
