#include "gateway/lnet/buffers.hpp"

#include <gtest/gtest.h>

namespace farwire::lnet {
namespace {

class Shares : public testing::Test {
 protected:
  static constexpr size_t mib = largest_payload;
  static constexpr Nid source{1}, slow{2}, other{3};

  void fill(size_t size) {
    while (buffers.has_room(source, slow, size))
      queued.emplace_back(buffers.take(source, slow, size)).note_filled();
  }

  Buffers buffers{32 * mib, 2 * mib};
  std::vector<Buffer> queued;
};

TEST_F(Shares, AFullOneLeavesRoomForOtherPeersAndForSmallMessages) {
  fill(mib);
  EXPECT_EQ(buffers.used(), 2 * mib);
  EXPECT_TRUE(buffers.has_room(source, other, mib));
  EXPECT_TRUE(buffers.has_room(source, slow, 100));
}

TEST_F(Shares, TheLargestMessageFitsAsSoonAsAShorterOneWould) {
  fill(mib / 16);
  queued.pop_back();
  EXPECT_TRUE(buffers.has_room(other, slow, mib));
}

TEST_F(Shares, SmallMessagesDoNotHideThatLargeOnesAreStuck) {
  fill(mib);
  const Instant later = Clock::now() + patience_with_a_stuck_peer;
  buffers.take(source, slow, 100).note_filled();
  EXPECT_TRUE(buffers.is_stuck(slow, mib, later));
  queued.pop_back();
  EXPECT_FALSE(buffers.is_stuck(slow, mib, Clock::now()));
}

}  // namespace
}  // namespace farwire::lnet
