#include "host/network_monitor.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "util/cancellation.hpp"

namespace farwire::host {

NetworkMonitor NetworkMonitor::open() {
  Descriptor made(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  NetworkMonitor monitor;
  if (bind(made.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) == 0) {
    monitor.socket_ = std::move(made);
  }
  return monitor;
}

// The caller reads the whole network again, so it does not matter what a message says, or that
// some were lost.
bool NetworkMonitor::take_changes() const {
  const NoCancellation no_cancellation;
  bool has_changed = !socket_;
  while (socket_ && (recv(socket_.get(), nullptr, 0, 0) >= 0 || errno == ENOBUFS)) {
    has_changed = true;
  }
  return has_changed;
}

}  // namespace farwire::host
