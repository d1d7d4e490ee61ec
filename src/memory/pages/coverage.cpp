#include "memory/pages/coverage.hpp"

#include <algorithm>
#include <optional>

namespace farwire::memory {
namespace {

// Turns a counter into bits that follow no order of the claims.
uint64_t scramble(uint64_t bits) {
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0x9e37'79b9'7f4a'7c15;
  return bits;
}

}  // namespace

// A position where claims begin or end, as a node of a treap. The depth of cover at a number is
// the sum of the steps at or below it.
struct Coverage::Edge {
  using Tree = std::unique_ptr<Edge>;

  uintptr_t position;
  uint64_t priority;
  int64_t step;        // Claims that begin here, less those that end here.
  int64_t claims = 1;  // Claims that do either.
  int64_t total = 0;   // Of the steps in this subtree.
  int64_t lowest = 0;  // The least running total at an edge of this subtree.
  Tree below;
  Tree above;

  static int64_t total_of(const Tree& tree) { return tree ? tree->total : 0; }

  void refresh() {
    const int64_t here = total_of(below) + step;
    total = here + total_of(above);
    lowest = std::min({here, below ? below->lowest : here, above ? here + above->lowest : here});
  }

  static void insert(Tree& tree, Tree edge) {
    if (!tree) {
      tree = std::move(edge);
    } else if (tree->position == edge->position) {
      tree->step += edge->step;
      ++tree->claims;
    } else {
      const bool lower = edge->position < tree->position;
      Tree& child = lower ? tree->below : tree->above;
      insert(child, std::move(edge));
      if (child->priority > tree->priority) {
        Tree risen = std::move(child);
        Tree& inner = lower ? risen->above : risen->below;
        child = std::move(inner);
        tree->refresh();
        inner = std::move(tree);
        tree = std::move(risen);
      }
    }
    tree->refresh();
  }

  static Tree join(Tree low, Tree high) {
    if (!low) return high;
    if (!high) return low;
    if (low->priority > high->priority) {
      low->above = join(std::move(low->above), std::move(high));
      low->refresh();
      return low;
    }
    high->below = join(std::move(low), std::move(high->below));
    high->refresh();
    return high;
  }

  static void remove(Tree& tree, uintptr_t at, int64_t its_step) {
    if (at != tree->position) {
      remove(at < tree->position ? tree->below : tree->above, at, its_step);
    } else if (--tree->claims != 0) {
      tree->step -= its_step;
    } else {
      tree = join(std::move(tree->below), std::move(tree->above));
    }
    if (tree) tree->refresh();
  }

  // The first edge above `from` at which the cover ends. `depth` is the cover before the tree.
  static std::optional<uintptr_t> end_of_cover(const Tree& tree, uintptr_t from, int64_t depth) {
    if (!tree || depth + tree->lowest > 0) return std::nullopt;
    const int64_t here = depth + total_of(tree->below) + tree->step;
    if (tree->position > from) {
      if (auto found = end_of_cover(tree->below, from, depth)) return found;
      if (here == 0) return tree->position;
    }
    return end_of_cover(tree->above, from, here);
  }

  // The depth of cover at `at`, and the position of the next edge above it.
  static std::pair<int64_t, uintptr_t> look_at(const Tree& tree, uintptr_t at) {
    int64_t depth = 0;
    uintptr_t next = UINTPTR_MAX;
    for (const Edge* edge = tree.get(); edge != nullptr;) {
      if (edge->position <= at) {
        depth += total_of(edge->below) + edge->step;
        edge = edge->above.get();
      } else {
        next = edge->position;
        edge = edge->below.get();
      }
    }
    return {depth, next};
  }
};

Coverage::Coverage() = default;
Coverage::~Coverage() = default;

Coverage::Claim::~Claim() {
  if (owner_ == nullptr) return;
  Edge::remove(owner_->root_, range_.begin, +1);
  Edge::remove(owner_->root_, range_.end, -1);
}

Coverage::Claim Coverage::claim(Range range) {
  if (range.empty()) return {};
  // Both exist before either goes in, so running out of memory changes nothing.
  auto opening = std::make_unique<Edge>(Edge{range.begin, scramble(++edges_made_), +1});
  auto closing = std::make_unique<Edge>(Edge{range.end, scramble(++edges_made_), -1});
  Edge::insert(root_, std::move(opening));
  Edge::insert(root_, std::move(closing));
  return {this, range};
}

Coverage::Range Coverage::first_gap(Range range) const {
  const auto [depth, next] = Edge::look_at(root_, range.begin);
  if (depth == 0) return Range{range.begin, next}.within(range);
  const uintptr_t begin = Edge::end_of_cover(root_, range.begin, 0).value_or(range.end);
  return Range{begin, Edge::look_at(root_, begin).second}.within(range);
}

}  // namespace farwire::memory
