#include "memory/pages/coverage.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <vector>

#include "memory/pages/time_budget.hpp"
#include "util/time.hpp"

namespace farwire::memory {
namespace {

using Range = Coverage::Range;

Range any_range(uintptr_t limit) {
  const auto begin = *rc::gen::resize(100, rc::gen::inRange<uintptr_t>(0, limit));
  return {begin, *rc::gen::inRange<uintptr_t>(begin + 1, limit + 1)};
}

Range first_gap_by_looking(const std::vector<Range>& claimed, Range range) {
  const auto covered = [&](uintptr_t at) {
    return std::ranges::any_of(claimed, [at](Range one) { return one.overlaps({at, at + 1}); });
  };
  while (range.begin < range.end && covered(range.begin)) ++range.begin;
  uintptr_t end = range.begin;
  while (end < range.end && !covered(end)) ++end;
  return {range.begin, end};
}

TEST(Coverage, AgreesWithAListOfRanges) {
  EXPECT_TRUE(rc::check([] {
    constexpr uintptr_t limit = 64;
    Coverage coverage;
    std::vector<Range> claimed;
    std::vector<Coverage::Claim> claims;
    for (int step = 0; step < 100; ++step) {
      if (claims.empty() || *rc::gen::arbitrary<bool>()) {
        claimed.push_back(any_range(limit));
        claims.push_back(coverage.claim(claimed.back()));
      } else {
        const auto index = *rc::gen::inRange<ptrdiff_t>(0, std::ssize(claims));
        claimed.erase(claimed.begin() + index);
        claims.erase(claims.begin() + index);
      }
      const Range question = any_range(limit);
      const Range expected = first_gap_by_looking(claimed, question);
      const Range answer = coverage.first_gap(question);
      RC_ASSERT((expected.empty() ? answer.empty() : answer == expected));
      RC_ASSERT(coverage.empty() == claims.empty());
    }
  }));
}

// A search that walked the chain would take ten billion steps here.
TEST(Coverage, FindsTheEndOfALongChainOfOverlapsWithoutWalkingIt) {
  constexpr uintptr_t count = 100'000;
  Coverage coverage;
  std::vector<Coverage::Claim> claims;
  for (uintptr_t link = 0; link < count; ++link) {
    claims.push_back(coverage.claim({link, link + 2}));
    ASSERT_EQ(coverage.first_gap({0, 2 * count}), (Range{link + 2, 2 * count}));
  }
}

TEST(TimeBudget, HoldsWasteToAFiftiethAndRecovers) {
  TimeBudget budget;
  const Instant start{1h};
  Duration wasted{};
  for (Instant now = start; now < start + 10s; now += 1ms) {
    if (!budget.allows(now)) continue;
    budget.charge(now, 1ms);
    wasted += 1ms;
  }
  EXPECT_GE(wasted, 200ms);
  EXPECT_LE(wasted, 205ms);
  EXPECT_TRUE(budget.allows(start + 11s));
}

}  // namespace
}  // namespace farwire::memory
