#include <gtest/gtest.h>

#include <array>
#include <memory>

#include "core/lookout.hpp"
#include "core/ping_pong.hpp"

namespace farwire::core {
namespace {

constexpr Instant start = Instant{} + 1s;

void poll_in_vain(Lookout& lookout, uint32_t times) {
  for (uint32_t count = 0; count < times; ++count) lookout.note_empty_poll();
}

void serve_one_sided(Lookout& lookout, Attention attention) {
  lookout.announce(attention);
  lookout.note_one_sided(start);
  lookout.end_of_batch(start);
}

TEST(Lookout, APollingProgramHasTheSocketsOnlyForAWhileAfterTraffic) {
  Lookout lookout;
  lookout.announce(Attention::dozing);
  EXPECT_FALSE(lookout.is_looking());
  EXPECT_EQ(lookout.wakes(), true);

  lookout.note_traffic();
  poll_in_vain(lookout, Lookout::polls_after_traffic - 1);
  EXPECT_TRUE(lookout.is_looking());
  EXPECT_EQ(lookout.wakes(), false);

  poll_in_vain(lookout, 2);
  EXPECT_FALSE(lookout.is_looking());
  EXPECT_EQ(lookout.wakes(), true);
}

struct Glutton final : Task {
  using Task::Task;
  void run(Instant /*now*/) override {
    ++turns;
    schedule_now();
  }
  int turns = 0;
};

TEST(Tasks, ThatAlwaysWantMoreTakeTurns) {
  const auto progress = std::make_unique<Progress>();
  std::array<Glutton, 3> tasks{Glutton(*progress), Glutton(*progress), Glutton(*progress)};
  tasks[0].schedule_now();
  tasks[1].schedule_now();
  tasks[2].schedule(Clock::now());
  for (int round = 0; round < 100; ++round) progress->poll();
  for (const Glutton& task : tasks) EXPECT_GT(task.turns, 10);
}

TEST(Lookout, TheThreadDecidesAsItGoesToRest) {
  Lookout lookout;
  lookout.note_traffic();
  poll_in_vain(lookout, Lookout::polls_after_traffic);
  EXPECT_TRUE(lookout.is_looking());
  EXPECT_EQ(lookout.wakes(), std::nullopt);
  lookout.announce(Attention::asleep);
  EXPECT_EQ(lookout.wakes(), true);
}

TEST(Lookout, TheThreadLooksOnlyAtSocketsThatCouldNotHaveWokenIt) {
  Lookout lookout;
  lookout.note_traffic();
  lookout.announce(Attention::asleep);
  EXPECT_FALSE(lookout.begin_poll());
  EXPECT_TRUE(lookout.begin_poll());  // The program's.
  lookout.announce(Attention::awake);
  EXPECT_FALSE(lookout.begin_poll());

  lookout.announce(Attention::dozing);
  EXPECT_TRUE(lookout.begin_poll());
  lookout.announce(Attention::awake);
  EXPECT_TRUE(lookout.begin_poll());
}

TEST(Lookout, APassiveProgramIsServedByTheThreadUnlessItSpins) {
  Lookout lookout;
  serve_one_sided(lookout, Attention::awake);
  lookout.announce(Attention::dozing);
  poll_in_vain(lookout, Lookout::polls_of_a_spin - 1);
  EXPECT_EQ(lookout.wakes(), true);
  poll_in_vain(lookout, 1);
  EXPECT_EQ(lookout.wakes(), false);

  lookout.end_of_batch(start + Lookout::passive_spell / 2);
  EXPECT_EQ(lookout.wakes(), true);
  lookout.end_of_batch(start + Lookout::passive_spell);
  EXPECT_FALSE(lookout.is_passive());
  EXPECT_EQ(lookout.wakes(), false);
}

TEST(Lookout, AProgramThatServesRequestsByPollingIsNotPassive) {
  Lookout lookout;
  serve_one_sided(lookout, Attention::dozing);
  EXPECT_FALSE(lookout.is_passive());
}

void exchange(PingPong& game, int times = 1) {
  for (int count = 0; count < times; ++count) {
    game.note_arrival();
    game.note_post();
  }
}

int exchanges_until_on(PingPong& game) {
  int count = 0;
  for (; !game.is_on() && count <= PingPong::longest_streak; ++count) exchange(game);
  return count;
}

TEST(PingPong, AStreamInEitherDirectionIsNone) {
  PingPong game;
  for (int count = 0; count < 100; ++count) game.note_post();
  EXPECT_FALSE(game.is_on());
  EXPECT_FALSE(game.awaits_post());
  for (int count = 0; count < 100; ++count) game.note_arrival();
  EXPECT_FALSE(game.is_on());
  EXPECT_TRUE(game.awaits_post());
}

TEST(PingPong, LastsUntilARequestGoesUnanswered) {
  PingPong game;
  EXPECT_EQ(exchanges_until_on(game), PingPong::shortest_streak);
  for (int count = 0; count < 70'000; ++count) {
    exchange(game);
    ASSERT_TRUE(game.is_on());
  }
  game.note_arrival();
  game.note_arrival();
  EXPECT_EQ(exchanges_until_on(game), PingPong::shortest_streak);
}

TEST(PingPong, EachMissDoublesTheStreakUntilHitsOutweighThem) {
  PingPong game;
  for (const int expected : {16, 32, 64, 128, 256, 512, 1024, 1024}) {
    game.note_miss();
    EXPECT_EQ(exchanges_until_on(game), expected);
  }
  exchange(game, PingPong::hits_to_forgive);
  game.note_miss();
  EXPECT_EQ(exchanges_until_on(game), 16);
}

}  // namespace
}  // namespace farwire::core
