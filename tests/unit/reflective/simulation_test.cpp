#include <gtest/gtest.h>

#include <cstdlib>

#include "cluster.hpp"
#include "workload.hpp"

namespace simulation {
namespace {

unsigned setting(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : otherwise;
}

// Empty if it keeps every promise.
std::string broken_promise(unsigned seed, Tally& tally, Bug bug = Bug::none) try {
  run_workload(seed, tally, bug);
  return {};
} catch (const std::exception& error) {
  return error.what();
}

TEST(Simulation, KeepsEveryPromise) {
  const unsigned first = setting("FARWIRE_SEED", 0);
  const unsigned count = setting("FARWIRE_SEEDS", first != 0 ? 1 : 64);
  Tally tally;
  for (unsigned seed = first; seed < first + count; ++seed) {
    EXPECT_EQ(broken_promise(seed, tally), "") << "FARWIRE_SEED=" << seed;
  }
  if (count < 64) return;
  for (const uint64_t done : {tally.writes, tally.flushes, tally.handovers, tally.notifications,
                              tally.tenures, tally.replaced, tally.lost_holders, tally.rejoins}) {
    EXPECT_GT(done, count / 32);
  }
}

TEST(Simulation, FindsAWipeByTheOlderSide) {
  Tally tally;
  int found = 0;
  for (unsigned seed = 0; seed < 48; ++seed) {
    found += broken_promise(seed, tally, Bug::older_side_wipes).empty() ? 0 : 1;
  }
  EXPECT_GE(found, 4);
}

class TwoApart : public testing::Test {
 protected:
  TwoApart() {
    cluster.block(0, 1);
    cluster.start(0);
    cluster.start(1);
    cluster.run_until([&] { return at(0).has_joined() && at(1).has_joined(); }, "the joins");
  }
  Replica& at(int id) { return cluster.node(id)->replica(); }
  void write(int id, size_t offset, const char* text) {
    at(id).write(offset, Bytes(text), Replica::Source::elsewhere);
  }
  void meet() {
    cluster.heal();
    cluster.run_until([&] { return at(0).members() == 3 && at(1).members() == 3; }, "the meeting");
  }
  std::string text_at(int id) { return reinterpret_cast<char*>(cluster.node(id)->copy().data()); }

  Cluster cluster{1, 2, 64, Quorum::majority};
};

TEST_F(TwoApart, TheLoserIsToldOfBytesThatBothWrote) {
  write(0, 0, "aaaa");
  write(1, 2, "bbbb");
  meet();
  const int loser = text_at(0) == "aabbbb" ? 0 : 1;
  EXPECT_EQ(text_at(0), loser == 0 ? "aabbbb" : "aaaabb");
  const ReflectiveEvent event = at(loser).events().take();
  EXPECT_EQ(event.kind, ReflectiveEvent::Kind::conflict);
  EXPECT_EQ(event.member, loser);
  EXPECT_EQ(std::pair(event.offset, event.size), (std::pair<size_t, size_t>(2, 2)));
  EXPECT_EQ(text_at(0), text_at(1));
}

TEST_F(TwoApart, NeitherHasTheLockUntilTheyMeet) {
  at(0).lock().request();
  for (int turn = 0; turn < 500; ++turn) cluster.step();
  EXPECT_FALSE(at(0).lock().is_granted());
  meet();
  cluster.run_until([&] { return at(0).lock().is_granted(); }, "the lock");
}

TEST_F(TwoApart, AHolderThatNobodyReplacedLosesNothing) {
  meet();
  at(0).lock().request();
  cluster.run_until([&] { return at(0).lock().is_granted(); }, "the lock");
  cluster.block(1, 0);
  cluster.run_until([&] { return at(0).members() == 1; }, "the loss");
  write(0, 0, "kept");
  at(0).lock().release();
  meet();
  cluster.run_until([&] { return text_at(1) == "kept"; }, "the write");
  EXPECT_FALSE(at(0).lock().was_replaced());
}

TEST_F(TwoApart, AHolderWhoseWritesStandLetsGoAloneAndWritesOn) {
  meet();
  at(0).lock().request();
  cluster.run_until([&] { return at(0).lock().is_granted(); }, "the lock");
  cluster.kill(1);
  cluster.run_until([&] { return at(0).members() == 1; }, "the loss");
  at(0).lock().release();
  EXPECT_TRUE(at(0).lock().is_settled());
  write(0, 0, "on");
  EXPECT_TRUE(at(0).is_flushed(at(0).start_flush()));
}

TEST_F(TwoApart, MalformedMessagesAreRefusedAndHarmNothing) {
  meet();
  std::mt19937 random(1);
  int refused = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    Encoder message;
    for (size_t count = random() % 12; count != 0; --count) {
      message.add(uint64_t{random() % 3} << random() % 2 * Record::size_bits | random() % 70);
    }
    const Envelope envelope{static_cast<Type>(2 + random() % 12), 0, first_origin(1, 1)};
    try {
      at(0).on_message(1, message.sealed(envelope));
      at(0).advance();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::protocol);
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace simulation
