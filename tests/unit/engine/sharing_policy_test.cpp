#include "worker/sharing_policy.hpp"

#include <gtest/gtest.h>

namespace farwire {
namespace {

// A suspension that starts then is still on when the test looks.
Instant in_an_hour() { return Clock::now() + 1h; }

bool cores_to_spare(Instant /*now*/) { return false; }
bool cores_short(Instant /*now*/) { return true; }

TEST(Balance, OnlyALossBeyondTheGainsSuspendsAGuess) {
  Balance balance(cores_to_spare);
  balance.gain(100us);
  balance.lose(in_an_hour(), 100us);
  EXPECT_FALSE(balance.is_suspended());
  balance.lose(in_an_hour(), 1us);
  EXPECT_TRUE(balance.is_suspended());
}

TEST(Balance, ASuspensionEnds) {
  Balance balance(cores_to_spare);
  balance.lose(Clock::now() - 3s, 1h);
  EXPECT_FALSE(balance.is_suspended());
}

TEST(Balance, AWakeupMustPayForItselfBeforeTheNext) {
  Balance balance(cores_to_spare);
  EXPECT_TRUE(balance.stake_a_wakeup(in_an_hour()));
  balance.gain(PollPolicy::cost_of_a_wakeup);
  EXPECT_TRUE(balance.stake_a_wakeup(in_an_hour()));
  EXPECT_FALSE(balance.stake_a_wakeup(in_an_hour()));
  EXPECT_TRUE(balance.is_suspended());
}

TEST(RingChoice, ALoneRequestTakesTheRingOnlyToAPeerThatIsLooking) {
  RingChoice choice(Polling::adaptive, 0, cores_to_spare);
  EXPECT_TRUE(choice.prefers_ring(Attention::dozing, false));
  EXPECT_FALSE(choice.prefers_ring(Attention::asleep, false));
  choice.note_loss(in_an_hour(), 4us, 1);
  EXPECT_FALSE(choice.prefers_ring(Attention::dozing, false));
}

TEST(SplitChoice, OnlyAVeryLongCopyOrAStreamWakesThePeer) {
  const Instant start = in_an_hour();
  EXPECT_TRUE(SplitChoice(Polling::adaptive, 0, cores_to_spare)
                  .prefers_split(Attention::asleep, 1 << 20, start));

  SplitChoice choice(Polling::adaptive, 0, cores_to_spare);
  EXPECT_FALSE(choice.prefers_split(Attention::asleep, 1 << 17, start));
  choice.note_end(start + PollPolicy::cost_of_a_wakeup);
  EXPECT_TRUE(
      choice.prefers_split(Attention::asleep, 1 << 17, start + PollPolicy::cost_of_a_wakeup));
}

TEST(SplitChoice, NothingIsLeftToThePeerWhereCoresAreShort) {
  EXPECT_FALSE(SplitChoice(Polling::adaptive, 0, cores_short)
                   .prefers_split(Attention::dozing, 1 << 20, in_an_hour()));
  EXPECT_FALSE(
      RingChoice(Polling::adaptive, 0, cores_short).prefers_ring(Attention::dozing, false));
}

TEST(SplitChoice, AHelperThatIsSlowerThanOurselvesIsNotAskedAgain) {
  SplitChoice choice(Polling::adaptive, 0, cores_to_spare);
  choice.note_outcome(in_an_hour(), 50us, 2ms, true);
  EXPECT_FALSE(choice.prefers_split(Attention::dozing, 1 << 20, in_an_hour()));
}

}  // namespace
}  // namespace farwire
