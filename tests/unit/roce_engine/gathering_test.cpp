// When the posts of a burst leave, and in what shape.
#include "worker/gathering.hpp"

#include <gtest/gtest.h>

#include "simulation.hpp"

namespace farwire::roce::simulated {
namespace {

using wire::Headers;

class Burst : public testing::Test {
 protected:
  // It is its own peer, and hears nothing unless a test passes its packets back.
  Station& add_station(ibv_qp_type type = IBV_QPT_RC) {
    Station& station = stations_.emplace_back(QpOptions{.type = type, .first_psn = 1}, host_);
    station.connect(station);
    return station;
  }

  static void post_writes(Station& station, int count, Extent remote = {1024, 8}) {
    for (int index = 0; index < count; ++index) {
      ASSERT_TRUE(station.post({.opcode = IBV_WR_RDMA_WRITE,
                                .local = {0, remote.size},
                                .remote_offset = remote.offset}));
    }
  }

  static std::vector<Headers> sent_by(Station& station) {
    std::vector<Headers> sent;
    for (const Bytes& bytes : station.take_outbox()) {
      sent.push_back(wire::Packet::parse(bytes).value().headers);
    }
    return sent;
  }

  void complete_write(Station& station, Extent remote) {
    post_writes(station, 1, remote);
    for (int way = 0; way < 2; ++way) {
      for (const Bytes& bytes : station.take_outbox()) {
        station.take(wire::Packet::parse(bytes).value());
      }
      host_.step();
    }
    ASSERT_EQ(station.poll().value().status, IBV_WC_SUCCESS);
  }

  Host host_{64};
  std::deque<Station> stations_;
};

TEST_F(Burst, TwoPostsLeaveAtOnceAndTheRestInOneCallAtThePoll) {
  Station& station = add_station();
  post_writes(station, 10);
  EXPECT_EQ(sent_by(station).size(), 2U);
  EXPECT_EQ(host_.system_calls, 2U);
  station.poll();
  EXPECT_EQ(sent_by(station).size(), 8U);
  EXPECT_EQ(host_.system_calls, 3U);
  post_writes(station, 2);
  EXPECT_EQ(sent_by(station).size(), 2U);
}

TEST_F(Burst, OnlyTheLastPacketOfABatchAsksForAnAck) {
  Station& station = add_station();
  post_writes(station, 10);
  station.poll();
  std::string asks;
  for (const Headers& headers : sent_by(station)) asks += headers.wants_ack ? 'A' : '-';
  EXPECT_EQ(asks, "AA-------A");
}

TEST_F(Burst, TheTimerSendsWhatNoCallDoes) {
  Station& station = add_station();
  post_writes(station, 5);
  sim_time() += Gathering::longest_hold - 1ns;
  host_.step();
  EXPECT_EQ(sent_by(station).size(), 2U);
  sim_time() += 1ns;
  host_.step();
  EXPECT_EQ(sent_by(station).size(), 3U);
}

TEST_F(Burst, PostsWithPausesBetweenThemNeverWait) {
  Station& station = add_station();
  for (int post = 0; post < 10; ++post) {
    sim_time() += 10us;
    post_writes(station, 1);
    ASSERT_EQ(sent_by(station).size(), 1U) << post;
  }
}

TEST_F(Burst, QpsShareABatchWhichLeavesOnceItIsFull) {
  Station& first = add_station(IBV_QPT_UC);
  Station& second = add_station(IBV_QPT_UC);
  post_writes(first, 2 + 32);
  post_writes(second, 31);
  EXPECT_EQ(host_.system_calls, 2U);
  post_writes(second, 1);
  EXPECT_EQ(host_.system_calls, 3U);
  EXPECT_EQ(sent_by(first).size(), 34U);
  EXPECT_EQ(sent_by(second).size(), 32U);
}

TEST_F(Burst, ABatchLeavesWholeThoughItIsLongerThanATurn) {
  Station& station = add_station(IBV_QPT_UC);
  post_writes(station, 10, {0, 16 * 256});
  station.poll();
  EXPECT_EQ(sent_by(station).size(), 10U * 16);
}

TEST_F(Burst, AUcQpThatFailedWithPostsHeldSendsAgainAfterSqe) {
  Station& station = add_station(IBV_QPT_UC);
  post_writes(station, 2);
  station.post({.opcode = IBV_WR_RDMA_WRITE, .local = {1U << 30, 8}});
  station.take(wire::Packet::parse(station.take_outbox().at(0)).value());
  host_.step();
  ASSERT_EQ(station.state(), IBV_QPS_SQE);
  sim_time() += Gathering::longest_hold;
  host_.step();
  station.resume_sending();
  post_writes(station, 1);
  EXPECT_EQ(sent_by(station).size(), 1U);
}

TEST_F(Burst, AProgramThatKeepsWaitingForTheTimerIsSoonSparedIt) {
  Station& station = add_station(IBV_QPT_UC);
  constexpr int rounds = 1000;
  int held = 0;
  for (int round = 0; round < rounds; ++round) {
    post_writes(station, 3);
    held += sent_by(station).size() == 2 ? 1 : 0;
    sim_time() += 100us;
    host_.step();
    station.take_outbox();
    while (station.poll()) {
    }
  }
  EXPECT_GT(held, 0);
  EXPECT_LT(held, rounds / 50);
}

TEST_F(Burst, AWriteGoesInEqualPiecesOnlyWhereThePeerHasAcceptedOthers) {
  Station& station = add_station();
  complete_write(station, {1024, 1024});
  post_writes(station, 1, {1280, 768});
  const auto pieces = sent_by(station);
  ASSERT_EQ(pieces.size(), 3U);
  for (uint32_t index = 0; index < 3; ++index) {
    EXPECT_TRUE(pieces[index].first && pieces[index].last);
    EXPECT_EQ(pieces[index].address, 1280 + 256 * index);
    EXPECT_EQ(pieces[index].length, 256U);
    EXPECT_EQ(pieces[index].wants_ack, index == 2);
  }
  post_writes(station, 1, {1281, 768});
  const Headers opening = sent_by(station).at(0);
  EXPECT_FALSE(opening.last);
  EXPECT_EQ(opening.length, 768U);
}

TEST(LongPath, GatheringAddsNoMoreThanATwentiethToAMillisecond) {
  for (uint32_t count = 1; count <= 16; ++count) {
    Simulation simulation(1, {.delay = 500us - 1ns});
    const auto [client, server] = simulation.connect({});
    const Instant start = simulation.now();
    for (uint32_t index = 0; index < count; ++index) {
      client.memory()[index] = std::byte{1};
      client.post({.opcode = IBV_WR_RDMA_WRITE, .local = {index, 1}, .remote_offset = index});
    }
    Station& target = server;
    ASSERT_TRUE(
        simulation.run_until(1s, [&] { return target.memory()[count - 1] != std::byte{}; }));
    Station& poster = client;
    uint32_t completed = 0;
    ASSERT_TRUE(simulation.run_until(1s, [&] {
      while (poster.poll()) ++completed;
      return completed == count;
    }));
    EXPECT_LE(simulation.now() - start, count <= 2 ? 1ms : 1050us) << count << " posts";
  }
}

}  // namespace
}  // namespace farwire::roce::simulated
