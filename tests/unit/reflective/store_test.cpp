#include "api/reflective/protocol/store.hpp"

#include <gtest/gtest.h>

#include <random>

namespace farwire::detail::reflective {
namespace {

TEST(Store, EachByteEndsWithItsGreatestVersionInAnyOrder) {
  constexpr size_t size = 3 * 4096 + 100;
  std::mt19937 random(1);
  std::vector<std::byte> bytes(size), expected(size), copied(size);
  std::vector<Version> versions(size);
  Store store(bytes);
  const auto ignore = [](Range /*part*/, const Store::Mark& /*old*/) {};
  for (int turn = 0; turn < 1500; ++turn) {
    const size_t offset = random() % size;
    const Range range{offset, 1 + random() % std::min<size_t>(size - offset, turn % 9 ? 20 : 6000)};
    const Version version{1 + random() % 100, first_origin(1, static_cast<int>(random() % 2))};
    const std::vector data(range.size, std::byte(version.stamp * 2 + member_of(version.origin)));
    store.apply({Record::of(version, 0, range), data}, ignore);
    for (size_t at = offset; at < range.end(); ++at) {
      if (version > versions[at]) versions[at] = version, expected[at] = data[0];
    }
  }
  EXPECT_EQ(bytes, expected);
  store.each_part({0, size}, [&](Range part, const Store::Mark& mark) {
    EXPECT_EQ(std::count(&versions[part.offset], &versions[part.offset] + part.size, mark.version),
              static_cast<ptrdiff_t>(part.size));
  });

  Store other(copied);
  size_t offset = 0;
  do {
    offset = store.collect(offset, 0, {}, [&](const Write& write) {
      other.apply(write, ignore);
      return false;
    });
  } while (offset != 0);
  EXPECT_EQ(copied, expected);
}

}  // namespace
}  // namespace farwire::detail::reflective
