#include <gtest/gtest.h>

#include <array>
#include <memory>

#include "worker/poll_policy.hpp"
#include "worker/worker.hpp"

namespace farwire::core {
namespace {

constexpr Instant start = Instant{} + 1s;

void poll_in_vain(SocketPolling& polling, uint32_t times) {
  for (uint32_t count = 0; count < times; ++count) polling.note_empty_poll();
}

void serve_one_sided(SocketPolling& polling, Attention attention) {
  polling.announce(attention);
  polling.note_one_sided(start);
  polling.end_of_batch(start);
}

TEST(SocketPolling, APollingProgramHasTheSocketsOnlyForAWhileAfterTraffic) {
  SocketPolling polling;
  polling.announce(Attention::dozing);
  EXPECT_FALSE(polling.is_looking());
  EXPECT_EQ(polling.wakes(), true);

  polling.note_traffic();
  poll_in_vain(polling, SocketPolling::polls_after_traffic - 1);
  EXPECT_TRUE(polling.is_looking());
  EXPECT_EQ(polling.wakes(), false);

  poll_in_vain(polling, 2);
  EXPECT_FALSE(polling.is_looking());
  EXPECT_EQ(polling.wakes(), true);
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
  const auto worker = Worker::create({}).value();
  std::array<Glutton, 3> tasks{Glutton(*worker), Glutton(*worker), Glutton(*worker)};
  tasks[0].schedule_now();
  tasks[1].schedule_now();
  tasks[2].schedule(Clock::now());
  for (int round = 0; round < 100; ++round) worker->poll();
  for (const Glutton& task : tasks) EXPECT_GT(task.turns, 10);
}

TEST(SocketPolling, TheThreadDecidesAsItGoesToRest) {
  SocketPolling polling;
  polling.note_traffic();
  poll_in_vain(polling, SocketPolling::polls_after_traffic);
  EXPECT_TRUE(polling.is_looking());
  EXPECT_EQ(polling.wakes(), std::nullopt);
  polling.announce(Attention::asleep);
  EXPECT_EQ(polling.wakes(), true);
}

TEST(SocketPolling, TheThreadLooksOnlyAtSocketsThatCouldNotHaveWokenIt) {
  SocketPolling polling;
  polling.note_traffic();
  polling.announce(Attention::asleep);
  EXPECT_FALSE(polling.begin_poll());
  EXPECT_TRUE(polling.begin_poll());  // The program's.
  polling.announce(Attention::awake);
  EXPECT_FALSE(polling.begin_poll());

  polling.announce(Attention::dozing);
  EXPECT_TRUE(polling.begin_poll());
  polling.announce(Attention::awake);
  EXPECT_TRUE(polling.begin_poll());
}

TEST(SocketPolling, APassiveProgramIsServedByTheThreadUnlessItSpins) {
  SocketPolling polling;
  serve_one_sided(polling, Attention::awake);
  polling.announce(Attention::dozing);
  poll_in_vain(polling, SocketPolling::polls_of_a_spin - 1);
  EXPECT_EQ(polling.wakes(), true);
  poll_in_vain(polling, 1);
  EXPECT_EQ(polling.wakes(), false);

  polling.end_of_batch(start + SocketPolling::passive_spell / 2);
  EXPECT_EQ(polling.wakes(), true);
  polling.end_of_batch(start + SocketPolling::passive_spell);
  EXPECT_FALSE(polling.is_passive());
  EXPECT_EQ(polling.wakes(), false);
}

TEST(SocketPolling, AProgramThatServesRequestsByPollingIsNotPassive) {
  SocketPolling polling;
  serve_one_sided(polling, Attention::dozing);
  EXPECT_FALSE(polling.is_passive());
}

}  // namespace
}  // namespace farwire::core
