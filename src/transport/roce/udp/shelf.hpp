#pragma once

#include <array>
#include <cstddef>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "transport/roce/udp/sockets.hpp"

namespace farwire::roce {

// Keeps UDP sockets open for as long as any process holds it, at the cost of one descriptor.
//
// It is a Unix socket with one message in its queue, which carries the sockets and the next shelf.
// The message is only ever peeked at, so any number of processes can use a shelf without a lock.
struct Shelf {
  static constexpr size_t capacity = 16;
  struct Contents;

  Descriptor reader;
  Descriptor writer;  // Needed only while the shelf is empty.

  static Result<Shelf> make();

  // Fills the shelf with unbound sockets. Of several processes that try, the first prevails.
  Result<> stock(Family family) const;
  // New descriptors for what is on the shelf. EAGAIN if it is empty.
  Result<Contents> look() const;
};

struct Shelf::Contents {
  std::array<Descriptor, capacity> sockets;
  Shelf next;
};

}  // namespace farwire::roce
