#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "host/local_socket.hpp"
#include "host/slot.hpp"
#include "transport/roce/udp/shelf.hpp"

namespace farwire::roce {

// A process's membership of the SO_REUSEPORT group that holds a UDP port.
//
// The kernel numbers a group's sockets in the order of binding, and renumbers them when one closes.
// So sockets are put on a chain of shelves first and bound afterwards, in order, by whoever needs
// them. That takes no lock, and a process may stop or die at any step.
struct PortGroup {
  // All members listen on this one socket, so any that is running can let a newcomer in.
  Descriptor door;
  Shelf first_shelf;
  Descriptor common;  // Index 0, which gets QP 1.
  Descriptor own;     // The index is the slot.

  // Founds the group if there is none. EADDRINUSE if the port is another user's or program's.
  static Result<PortGroup> join(uint16_t port, host::SlotNumber slot);

  // Answers a process that has connected to the door.
  void admit(const host::LocalSocket& newcomer) const;
};

}  // namespace farwire::roce
