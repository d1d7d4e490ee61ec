#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "host/memory_map.hpp"

namespace farwire::memory {

// Finds the nodes that overlap a range. It is a treap whose nodes are the caller's, so that no
// operation allocates: the callers stand in for munmap and free.
class IntervalTree {
 public:
  struct Node {
    host::AddressRange range;
    uintptr_t tag = 0;  // Tells it from the others with the same beginning.

   private:
    friend class IntervalTree;

    auto key() const { return std::tuple(range.begin, tag); }
    uint64_t priority() const {
      uint64_t bits = tag;
      for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0x9e37'79b9'7f4a'7c15;
      return bits;
    }
    Node* refreshed() {
      last_end = std::max({range.end, below != nullptr ? below->last_end : 0,
                           above != nullptr ? above->last_end : 0});
      return this;
    }

    uintptr_t last_end = 0;  // Of this subtree.
    Node* below = nullptr;
    Node* above = nullptr;
  };

  void insert(Node& node) {
    const auto [low, high] = split(root_, node);
    node.below = node.above = nullptr;
    root_ = join(join(low, node.refreshed()), high);
  }

  void erase(const Node& node) { root_ = without(root_, node); }

  Node* find(uintptr_t begin, uintptr_t tag) const {
    const std::tuple key(begin, tag);
    Node* node = root_;
    while (node != nullptr && node->key() != key) {
      node = key < node->key() ? node->below : node->above;
    }
    return node;
  }

  template <class Visit>
  void for_each_overlapping(host::AddressRange range, Visit visit) const {
    if (!range.empty()) walk(root_, range, visit);
  }

 private:
  // Into the nodes before `at` and the others.
  static std::pair<Node*, Node*> split(Node* tree, const Node& at) {
    if (tree == nullptr) return {};
    const bool is_low = tree->key() < at.key();
    Node*& inner = is_low ? tree->above : tree->below;
    const auto [low, high] = split(inner, at);
    inner = is_low ? low : high;
    return is_low ? std::pair(tree->refreshed(), high) : std::pair(low, tree->refreshed());
  }

  static Node* join(Node* low, Node* high) {
    if (low == nullptr || high == nullptr) return low != nullptr ? low : high;
    if (low->priority() > high->priority()) {
      low->above = join(low->above, high);
      return low->refreshed();
    }
    high->below = join(low, high->below);
    return high->refreshed();
  }

  static Node* without(Node* tree, const Node& node) {
    if (tree == &node) return join(tree->below, tree->above);
    Node*& inner = node.key() < tree->key() ? tree->below : tree->above;
    inner = without(inner, node);
    return tree->refreshed();
  }

  template <class Visit>
  static void walk(Node* tree, host::AddressRange range, Visit& visit) {
    for (; tree != nullptr && tree->last_end > range.begin; tree = tree->above) {
      walk(tree->below, range, visit);
      if (tree->range.begin >= range.end) return;
      if (tree->range.end > range.begin) visit(*tree);
    }
  }

  Node* root_ = nullptr;
};

}  // namespace farwire::memory
