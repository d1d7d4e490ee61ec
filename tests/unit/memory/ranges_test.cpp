// The two indexes of regions, each beside a plain list.
#include <rapidcheck.h>

#include <algorithm>
#include <list>
#include <set>

#include "memory/heap_map.hpp"
#include "memory/interval_tree.hpp"
#include "support.hpp"

namespace farwire::test {
namespace {

using host::AddressRange;
using Node = memory::IntervalTree::Node;

size_t below(size_t limit) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, limit)); }

AddressRange some_range(size_t space) {
  const uintptr_t begin = below(space);
  return {begin, begin + 1 + below(space / 4)};
}

TEST(IntervalTree, FindsWhatOverlapsAndNothingElse) {
  EXPECT_TRUE(rc::check([] {
    memory::IntervalTree tree;
    std::list<Node> nodes;
    for (uintptr_t step = 1; step < 100; ++step) {
      if (!nodes.empty() && below(3) == 0) {
        const auto gone = std::next(nodes.begin(), static_cast<ptrdiff_t>(below(nodes.size())));
        tree.erase(*gone);
        RC_ASSERT(tree.find(gone->range.begin, gone->tag) == nullptr);
        nodes.erase(gone);
      } else {
        Node& node = nodes.emplace_back();
        node.range = some_range(64);
        node.tag = step;
        tree.insert(node);
        RC_ASSERT(tree.find(node.range.begin, step) == &node);
      }
      const AddressRange asked = some_range(64);
      std::multiset<uintptr_t> found, expected;
      tree.for_each_overlapping(asked, [&](const Node& node) { found.insert(node.tag); });
      for (const Node& node : nodes) {
        if (node.range.overlaps(asked)) expected.insert(node.tag);
      }
      RC_ASSERT(found == expected);
    }
  }));
}

TEST(HeapMap, OverlooksNoRegionAndForgetsThemAll) {
  constexpr size_t space = 64 * 1024;
  const auto map = std::make_unique<memory::HeapMap>();
  EXPECT_TRUE(rc::check([&] {
    std::vector<AddressRange> regions(1 + below(8));
    for (AddressRange& region : regions) map->add(memory::Heap::other, region = some_range(space));
    for (; !regions.empty(); regions.pop_back()) {
      const AddressRange chunk = some_range(space);
      const auto overlaps = [&](AddressRange region) { return region.overlaps(chunk); };
      if (std::ranges::any_of(regions, overlaps)) RC_ASSERT(map->may_be_registered(chunk));
      const bool is_fragile = below(2) == 0;
      if (is_fragile) map->make_fragile(memory::Heap::other, regions.back());
      RC_ASSERT(map->has_fragile() == is_fragile);
      map->remove(memory::Heap::other, regions.back(), is_fragile);
    }
    RC_ASSERT(!map->may_be_registered({0, 2 * space}));
  }));
}

}  // namespace
}  // namespace farwire::test
