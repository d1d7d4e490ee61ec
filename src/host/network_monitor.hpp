#pragma once

#include "util/descriptor.hpp"

namespace farwire::host {

// A socket on which the kernel announces changes to links and addresses.
class NetworkMonitor {
 public:
  // Some sandboxes announce nothing. There is then no socket, and every look reports a change.
  static NetworkMonitor open();

  const Descriptor& socket() const { return socket_; }
  // Whether anything may have changed since the last call. It does not block.
  bool take_changes() const;

 private:
  Descriptor socket_;
};

}  // namespace farwire::host
