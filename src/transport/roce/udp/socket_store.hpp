#pragma once

#include <array>
#include <cstddef>

#include "transport/roce/udp/sockets.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace farwire::roce {

// Keeps UDP sockets open for as long as any process holds it, at the cost of one descriptor.
//
// It is a Unix socket with one message in its queue, which carries the sockets and the next store.
// The message is only ever peeked at, so any number of processes can use a store without a lock.
struct SocketStore {
  static constexpr size_t capacity = 16;
  struct Contents;

  Descriptor reader;
  Descriptor writer;  // Needed only while the store is empty.

  static Result<SocketStore> make();

  // Fills the store with unbound sockets. Of several processes that try, the first prevails.
  Result<> stock(Family family) const;
  // New descriptors for what is on the store. EAGAIN if it is empty.
  Result<Contents> look() const;
};

struct SocketStore::Contents {
  std::array<Descriptor, capacity> sockets;
  SocketStore next;
};

}  // namespace farwire::roce
