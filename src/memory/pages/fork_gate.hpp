#pragma once

#include <array>

namespace farwire::memory {

// Holds the parent of a fork until the child opens the gate or dies. A fork handler is told
// neither the child's process id nor whether there is a child, so the gate is something that the
// child inherits and the kernel takes away at its death: the writing end of a pipe or, when
// descriptors have run out, an attachment of a System V segment.
//
// Neither side stores to the object after the fork, since it may lie in a page that both share.
class ForkGate {
 public:
  // Call before the fork.
  static ForkGate create() noexcept;
  // Each process calls one of these, once.
  void wait_in_parent() const noexcept;
  void open_in_child() const noexcept;

 private:
  std::array<int, 2> pipe_{-1, -1};
  int segment_ = -1;
  long attachment_ = -1;
};

}  // namespace farwire::memory
