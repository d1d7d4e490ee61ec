#include "memory/mapped_access.hpp"

#include <numeric>

#include "support.hpp"

namespace farwire::test {
namespace {

class MappedAccess : public testing::Test {
 protected:
  void SetUp() override {
    if (!memory::can_restart_accesses()) GTEST_SKIP() << "there is no rseq here";
  }

  memory::Lane lane_{};
  uint64_t word_ = 5;
  std::byte* const place_ = reinterpret_cast<std::byte*>(&word_);
};

TEST_F(MappedAccess, CopiesExactlyItsRangeAtAnySizeAndAlignment) {
  std::vector<uint8_t> source(700);
  std::iota(source.begin(), source.end(), 1);
  for (size_t size = 1; size <= 600; ++size) {
    for (size_t offset = 0; offset < 8; ++offset) {
      std::vector<uint8_t> target(700), expected(700);
      std::copy_n(source.begin(), size, &expected[offset]);
      ASSERT_TRUE(memory::copy_unless_cancelled(lane_,
                                                reinterpret_cast<std::byte*>(&target[offset]),
                                                std::as_bytes(std::span(source)).data(), size));
      ASSERT_EQ(target, expected) << size << " bytes at " << offset;
    }
  }
}

TEST_F(MappedAccess, AtomicsGiveTheOldValue) {
  EXPECT_EQ(memory::add_unless_cancelled(lane_, place_, 2), 5U);
  EXPECT_EQ(memory::swap_unless_cancelled(lane_, place_, 5, 9), 7U);
  EXPECT_EQ(memory::swap_unless_cancelled(lane_, place_, 7, 9), 7U);
  EXPECT_EQ(word_, 9U);
}

TEST_F(MappedAccess, DoesNothingInALaneThatIsCancelled) {
  lane_.first_length() = memory::Lane::cancelled;
  const std::byte zero{};
  EXPECT_FALSE(memory::copy_unless_cancelled(lane_, place_, &zero, 1));
  EXPECT_FALSE(memory::add_unless_cancelled(lane_, place_, 2));
  EXPECT_FALSE(memory::swap_unless_cancelled(lane_, place_, 5, 9));
  EXPECT_EQ(word_, 5U);
}

}  // namespace
}  // namespace farwire::test
