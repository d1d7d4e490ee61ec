#pragma once

#include <cstdint>

#include "host/local_socket.hpp"
#include "host/slot.hpp"
#include "transport/roce/udp/socket_store.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace farwire::roce {

// A process's membership of the SO_REUSEPORT group that holds a UDP port.
//
// The kernel numbers a group's sockets in the order of binding, and renumbers them when one closes.
// So sockets are put on a chain of stores first and bound afterwards, in order, by whoever needs
// them. That takes no lock, and a process may stop or die at any step.
struct PortGroup {
  // All members listen on this one socket, so any that is running can let a newcomer in.
  Descriptor admission;
  SocketStore first_store;
  Descriptor common;  // Index 0, which gets QP 1.
  Descriptor own;     // The index is the slot.

  class Application;

  // Answers a process that has connected to the admission.
  void admit(const host::LocalSocket& newcomer) const;
};

// A call to the members, while it waits for their answer.
class PortGroup::Application {
 public:
  // Founds the group if there is none. not_yet() while another step may succeed, and EADDRINUSE if
  // the port is another user's or program's.
  Result<PortGroup> try_join(uint16_t port, host::SlotNumber slot, Instant now);

 private:
  Result<PortGroup> try_to_enter(uint16_t port, Instant now);

  std::optional<host::LocalSocket> call_;
  Instant called_at_{};
};

}  // namespace farwire::roce
