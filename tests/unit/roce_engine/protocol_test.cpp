// Scripted exchanges: the test plays the peer, a packet at a time.
#include <gtest/gtest.h>

#include "simulation.hpp"
#include "transport/roce/mad_log.hpp"

namespace farwire::roce::simulated {
namespace {

using wire::Aeth;
using wire::Headers;
using wire::NakCode;
using wire::Psn;
using wire::Verb;

constexpr Psn start(0xff'ffff);

class Protocol : public testing::Test {
 protected:
  explicit Protocol(const QpOptions& options = {.first_psn = start.value()})
      : station_(options, host_) {
    station_.connect(station_);
  }

  std::vector<Headers> step() {
    host_.step();
    std::vector<Headers> sent;
    for (const Bytes& bytes : station_.take_outbox()) {
      sent.push_back(wire::Packet::parse(bytes).value().headers);
    }
    return sent;
  }

  std::vector<Headers> give(const Headers& headers, size_t payload_size = 0) {
    const Bytes payload(payload_size, std::byte{0xab});
    station_.take({headers, payload});
    return step();
  }

  Headers write_at(Psn psn, uint64_t address, uint32_t length) const {
    return {.verb = Verb::write,
            .wants_ack = true,
            .psn = psn,
            .address = address,
            .key = station_.key(),
            .length = length};
  }

  static Headers nak(Psn psn, NakCode code) {
    return {.verb = Verb::acknowledge,
            .psn = psn,
            .aeth = {Aeth::Kind::nak, static_cast<uint8_t>(code)}};
  }

  static void expect_nak(const std::vector<Headers>& sent, Psn psn, NakCode code) {
    ASSERT_EQ(sent.size(), 1U);
    EXPECT_EQ(sent[0].psn, psn);
    EXPECT_EQ(sent[0].aeth.kind, Aeth::Kind::nak);
    EXPECT_EQ(sent[0].aeth.value, static_cast<uint8_t>(code));
  }

  bool memory_is_untouched() {
    return std::ranges::all_of(station_.memory(),
                               [](std::byte byte) { return byte == std::byte{}; });
  }

  Host host_{64};
  Station station_;
};

TEST_F(Protocol, AGapDrawsOneNakAndChangesNothing) {
  expect_nak(give(write_at(start + 1, 0, 8), 8), start, NakCode::sequence);
  EXPECT_TRUE(give(write_at(start + 2, 0, 8), 8).empty());
  EXPECT_TRUE(memory_is_untouched());
}

TEST_F(Protocol, APastWriteIsAcknowledgedAndNotRun) {
  const auto sent = give(write_at(start.previous(), 0, 8), 8);
  ASSERT_EQ(sent.size(), 1U);
  EXPECT_EQ(sent[0].aeth.kind, Aeth::Kind::ack);
  EXPECT_TRUE(memory_is_untouched());
}

TEST_F(Protocol, ARepeatedAtomicGetsItsFirstAnswer) {
  const Headers add{.verb = Verb::fetch_add, .psn = start, .key = station_.key(), .swap_or_add = 5};
  const auto first = give(add);
  ASSERT_EQ(first.size(), 1U);
  EXPECT_EQ(give(add), first);
  EXPECT_EQ(load<uint64_t>(station_.memory().data()), 5U);
}

TEST_F(Protocol, AWritePastTheRegionIsRefusedAtItsFirstPacket) {
  Headers first = write_at(start, station_.memory().size() - 256, 257);
  first.last = false;
  expect_nak(give(first, 256), start, NakCode::remote_access);
  EXPECT_TRUE(memory_is_untouched());
  EXPECT_EQ(station_.state(), IBV_QPS_ERR);
}

TEST_F(Protocol, AFatalNakFollowsTheWholeOfAnEarlierRead) {
  constexpr uint32_t packets = 256;
  station_.take(
      {{.verb = Verb::read, .psn = start, .key = station_.key(), .length = packets * 256}});
  auto sent = give(write_at(start + packets, station_.memory().size(), 8), 8);
  EXPECT_EQ(station_.state(), IBV_QPS_ERR);
  for (int turn = 0; turn < 4; ++turn) {
    sim_time() += 1ms;
    std::ranges::copy(step(), std::back_inserter(sent));
  }
  ASSERT_EQ(sent.size(), packets + 1);
  for (uint32_t index = 0; index < packets; ++index) {
    EXPECT_EQ(sent[index].verb, Verb::read_response);
    EXPECT_EQ(sent[index].psn, start + index);
  }
  expect_nak({sent.back()}, start + packets, NakCode::remote_access);
}

TEST_F(Protocol, IcmpMayQuoteOnlyARequestThatIsStillInFlight) {
  station_.post({.opcode = IBV_WR_RDMA_WRITE, .local = {0, 768}});
  step();
  give({.verb = Verb::acknowledge, .psn = start});
  const Requester& requester = *station_.session().requester();
  EXPECT_FALSE(requester.is_in_flight(start));
  EXPECT_TRUE(requester.is_in_flight(start + 1));
  EXPECT_TRUE(requester.is_in_flight(start + 2));
  EXPECT_FALSE(requester.is_in_flight(start + 3));
}

TEST(MadLog, IcmpMayQuoteOnlyARecentMessageToAHostThatHasBeenSilentSince) {
  const auto one = host::IpAddress::parse("192.0.2.1").value();
  const auto other = host::IpAddress::parse("192.0.2.2").value();
  const Instant now = Instant{} + 1h;
  MadLog log;
  log.note_sent(now, one, Psn(7));
  log.note_sent(now, other, Psn(8));
  EXPECT_TRUE(log.has(now + longest_icmp_delay, one, Psn(7)));
  EXPECT_FALSE(log.has(now + 2 * longest_icmp_delay, one, Psn(7)));
  EXPECT_FALSE(log.has(now, one, Psn(8)));
  log.note_heard(one);
  EXPECT_FALSE(log.has(now, one, Psn(7)));
  EXPECT_TRUE(log.has(now, other, Psn(8)));
}

TEST_F(Protocol, AWriteLongerThanItSaysIsInvalid) {
  expect_nak(give(write_at(start, 0, 8), 12), start, NakCode::invalid_request);
  EXPECT_TRUE(memory_is_untouched());
}

TEST_F(Protocol, AMiddleWithoutAFirstIsInvalid) {
  expect_nak(give({.verb = Verb::write, .first = false, .last = false, .psn = start}, 256), start,
             NakCode::invalid_request);
}

TEST_F(Protocol, ASequenceNakResendsFromItsPsnAtOnce) {
  station_.post({.opcode = IBV_WR_RDMA_WRITE, .local = {0, 1024}});
  const auto sent = step();
  ASSERT_EQ(sent.size(), 4U);
  const auto again = give(nak(start + 2, NakCode::sequence));
  ASSERT_EQ(again.size(), 2U);
  EXPECT_EQ(again[0].psn, start + 2);
  EXPECT_EQ(again[1], sent[3]);
}

TEST_F(Protocol, AnAckOfWhatWasNeverSentIsIgnored) {
  station_.post({.opcode = IBV_WR_SEND});
  step();
  give({.verb = Verb::acknowledge, .psn = start + 1});
  EXPECT_FALSE(station_.poll());
  give({.verb = Verb::acknowledge, .psn = start});
  EXPECT_EQ(station_.poll().value().status, IBV_WC_SUCCESS);
}

TEST_F(Protocol, AFatalNakCompletesWhatCameBeforeAndFlushesTheRest) {
  for (int count = 0; count < 3; ++count) station_.post({.opcode = IBV_WR_RDMA_WRITE});
  step();
  give(nak(start + 1, NakCode::remote_access));
  for (const auto status : {IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(station_.poll().value().status, status);
  }
}

TEST_F(Protocol, AReadResponseOfTheWrongSizeChangesNoMemory) {
  station_.post({.opcode = IBV_WR_RDMA_READ, .local = {0, 16}});
  step();
  give({.verb = Verb::read_response, .psn = start}, 20);
  EXPECT_EQ(station_.poll().value().status, IBV_WC_BAD_RESP_ERR);
  EXPECT_TRUE(memory_is_untouched());
}

struct Outcome {
  ibv_wc_status status;
  Duration time;
};

Outcome send_once(Simulation& simulation, Station& client) {
  const Instant began = simulation.now();
  client.post({.opcode = IBV_WR_SEND});
  std::optional<ibv_wc> completion;
  simulation.run_until(1h, [&] { return (completion = client.poll()).has_value(); });
  return {completion.value().status, simulation.now() - began};
}

TEST(Patience, ABlackHoleFailsARequestWhenItsRetriesWouldHaveRunOut) {
  constexpr Duration eight_tries = 8 * 4096ns * (1 << 14);
  Simulation simulation(1, {.loss = 1});
  const Outcome outcome = send_once(simulation, simulation.connect({.timeout = 14}).client);
  EXPECT_EQ(outcome.status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(outcome.time, eight_tries);
  EXPECT_LE(outcome.time, eight_tries * 5 / 4);
  EXPECT_TRUE(simulation.windows_are_empty());
}

TEST(Patience, AShortOutageIsSurvivedEvenWithTheLeastTimeout) {
  Simulation simulation(1, {.loss = 1});
  const auto [client, server] = simulation.connect({.timeout = 1});
  server.post_receive(0, {});
  simulation.at(simulation.now() + 40ms, [&] { simulation.out.loss = simulation.back.loss = 0; });
  EXPECT_EQ(send_once(simulation, client).status, IBV_WC_SUCCESS);
}

TEST(Patience, ASendThatFindsNoReceiveFailsUnlessItMayRetryForEver) {
  Simulation simulation(1);
  EXPECT_EQ(send_once(simulation, simulation.connect({.rnr_retry = 3}).client).status,
            IBV_WC_RNR_RETRY_EXC_ERR);
  const Simulation::Pair patient = simulation.connect({.timeout = 8, .rnr_retry = 7});
  simulation.at(simulation.now() + 10s, [&] { patient.server.post_receive(0, {}); });
  EXPECT_EQ(send_once(simulation, patient.client).status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace farwire::roce::simulated
