#include <gtest/gtest.h>

#include <map>

#include "core/device/device_clock.hpp"
#include "core/mr/keys.hpp"
#include "core/qp/qp_state.hpp"
#include "core/qp/receive_queue.hpp"

namespace farwire::core {
namespace {

constexpr DomainId domain{1};

class Keys : public testing::Test {
 protected:
  RegionRecord& add(uint64_t iova, uint64_t length) {
    RegionRecord& region = *table.reserve().value();
    region.domain = domain;
    region.access = IBV_ACCESS_REMOTE_READ;
    region.iova = iova;
    region.length = length;
    table.set_condition(region, memory::Condition::intact);
    table.publish(region);
    return region;
  }
  bool readable(uint32_t key, uint64_t iova, uint64_t length) const {
    return table.find(key, domain, iova, length, Right::remote_read) != nullptr;
  }

  KeyTable table{SharedMemory::create("keys", KeyView::table_size).value(), 0x12345};
};

TEST_F(Keys, CoverExactlyTheirRangeEvenWhereSumsWrap) {
  const uint32_t key = add(0x1000, 0x100).key;
  EXPECT_TRUE(readable(key, 0x1000, 0x100));
  EXPECT_TRUE(readable(key, 0x10ff, 1));
  EXPECT_FALSE(readable(key, 0x0fff, 2));
  EXPECT_FALSE(readable(key, 0x10ff, 2));
  EXPECT_FALSE(readable(key, 0x1001, UINT64_MAX));
  EXPECT_FALSE(readable(key, UINT64_MAX, 0x1002));
  EXPECT_TRUE(readable(add(UINT64_MAX - 7, 8).key, UINT64_MAX, 1));
}

TEST_F(Keys, NeedTheirDomainAndTheirRight) {
  const uint32_t key = add(0, 8).key;
  EXPECT_EQ(table.find(key, DomainId{2}, 0, 8, Right::remote_read), nullptr);
  EXPECT_EQ(table.find(key, domain, 0, 8, Right::remote_write), nullptr);
}

TEST_F(Keys, StayDeadWhenTheirRecordIsUsedAgain) {
  std::map<uint32_t, uint32_t> last_key_of;
  for (int round = 0; round < 50'000; ++round) {
    RegionRecord& region = add(0, 8);
    const uint32_t key = region.key;
    ASSERT_FALSE(readable(std::exchange(last_key_of[region.index], key), 0, 8));
    KeyTable::revoke(region);
    ASSERT_FALSE(readable(key, 0, 8));
    ASSERT_FALSE(readable(region.key, 0, 8));
    table.release(region);
  }
}

TEST(Posting, NamesTheRequestForWhichMemoryRanOut) {
  ibv_recv_wr second{.wr_id = 2};
  ibv_recv_wr first{.wr_id = 1, .next = &second};
  ibv_recv_wr* failed = nullptr;
  const auto post = [](const ibv_recv_wr& request) {
    return request.wr_id == 1 ? 0 : throw std::bad_alloc();
  };
  EXPECT_EQ(post_chain(&first, &failed, post), ENOMEM);
  EXPECT_EQ(failed, &second);
}

TEST(QpState, NamesTheAttributeThatIsMissing) {
  const ibv_qp_attr wanted{.qp_state = IBV_QPS_INIT, .port_num = 1};
  const auto result = check_modification(IBV_QPT_RC, IBV_QPS_RESET, wanted,
                                         IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  ASSERT_FALSE(result);
  EXPECT_EQ(result.error().cause, "RESET to INIT needs IBV_QP_PKEY_INDEX");
}

TEST(QpState, RnrTimerCodesFollowTheSpecificationsTable) {
  const ibv_qp_attr once{.rnr_retry = 1};
  EXPECT_EQ(rnr_patience(once, 0), 655'360us);
  EXPECT_EQ(rnr_patience(once, 1), 10us);
  EXPECT_EQ(rnr_patience(once, 5), 60us);
  EXPECT_EQ(rnr_patience(once, 12), 640us);
  EXPECT_EQ(rnr_patience(once, 31), 491'520us);
  EXPECT_EQ(rnr_patience({.rnr_retry = 7}, 1), Duration::max());
}

TEST(QpState, RetriesLastForEachTimeoutAndTheFirstTry) {
  EXPECT_EQ(retry_patience({.timeout = 14, .retry_cnt = 7}), 4096ns * 16384 * 8);
  EXPECT_EQ(retry_patience({.timeout = 1}), 50ms);
  EXPECT_EQ(retry_patience({.timeout = 0}), Duration::max());
}

TEST(WallClock, FollowsTheSystemsForwardAtOnceAndBackAtHalfSpeed) {
  device_clock::WallClock clock;
  EXPECT_EQ(clock.time_at(100, 1000), 100U);
  EXPECT_EQ(clock.time_at(9000, 1010), 9000U);
  // The system's clock is set back by 400.
  EXPECT_EQ(clock.time_at(8600, 1010), 9000U);
  EXPECT_EQ(clock.time_at(9000, 1410), 9200U);
  EXPECT_EQ(clock.time_at(9400, 1810), 9400U);
  EXPECT_EQ(clock.time_at(9500, 1910), 9500U);
}

}  // namespace
}  // namespace farwire::core
