#pragma once

#include <memory>

#include "gateway/lnet/link.hpp"
#include "util/descriptor.hpp"

// socklnd's sockets. All of these throw std::system_error.
namespace farwire::lnet {

// Nodes take a caller for a kernel only if its port is below this.
inline constexpr uint16_t first_high_port = 1024;

Descriptor listen_for_tcp(const Interface& interface);

struct TcpCaller {
  Descriptor socket;
  Nid nid;
  uint16_t port;
};
std::optional<TcpCaller> accept_tcp(const Interface& interface, const Descriptor& listener);
std::unique_ptr<Link> answer_tcp(const Interface& interface, TcpCaller caller);

// The three connections that a node expects. They come from low ports, unless that is forbidden
// and `may_use_high_ports`.
std::vector<std::unique_ptr<Link>> call_tcp(const Interface& interface, Nid neighbour,
                                            bool may_use_high_ports);

// The address from which this host reaches a NID's, as a NID of that network.
Nid own_nid_towards(Nid neighbour);

}  // namespace farwire::lnet
