#include "cm/iwarp/iwarp_connector.hpp"

#include "cm/iwarp/iwarp_listener.hpp"
#include "cm/iwarp/iwarp_session.hpp"
#include "core/device/fabric_port.hpp"

namespace farwire::cm {
namespace {

using iwarp::TcpSocket;

class TcpPort final : public Port {
 public:
  TcpPort(iwarp::IwarpTransport& transport, TcpSocket socket, const PortUse& use)
      : transport_(transport),
        address_(socket.local_address()),
        socket_(std::move(socket)),
        use_(use) {
    if (core::FabricPort* fabric = transport.device().fabric())
      claim_ = fabric->claim_tcp_port(address_);
  }

  uint16_t number() const override { return address_.port; }

  Result<std::unique_ptr<Listener>> listen(bool ipv6_only, Listener::Observer& observer) override
      REQUIRES(worker_lock) {
    // The kernel takes that option only before a bind.
    if (std::exchange(use_.ipv6_only, ipv6_only) != ipv6_only) socket_ = {};
    auto socket = hand_over();
    if (!socket) return pass_on(socket);
    auto listener = std::make_unique<IwarpListener>(transport_, std::move(*socket), use_, observer);
    if (auto started = listener->start(); !started) return pass_on(started);
    return listener;
  }

  Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                           Session::Observer& observer) override {
    if (path.qp_type != IBV_QPT_RC)
      return transport_.device().capabilities().refuse("connect a UC or UD QP");
    // The kernel would call from 127.0.0.1, which is the first device's.
    if (address_.ip.is_wildcard() && host::device_of_loopback(path.local.ip).value_or(0) != 0) {
      address_ = path.local;
      socket_ = {};
    }
    auto socket = hand_over();
    if (!socket) return pass_on(socket);
    return std::make_unique<IwarpSession>(transport_, std::move(*socket), path, ours, observer);
  }

 private:
  Result<TcpSocket> hand_over() {
    if (socket_) return std::move(socket_);
    return TcpSocket::bind(address_, use_.ipv6_only, use_.shares);
  }

  iwarp::IwarpTransport& transport_;
  host::SocketAddress address_;
  TcpSocket socket_;  // Until a listener or a session has it.
  PortUse use_;
  std::shared_ptr<void> claim_;  // In a fabric.
};

}  // namespace

Result<Route> IwarpConnector::route(const host::SocketAddress& local,
                                    const host::SocketAddress& remote) {
  if (remote.ip.is_multicast())
    return transport_.device().capabilities().refuse("reach a multicast address");
  transport_.device().network().refresh();
  const auto source = local.ip.is_wildcard() ? std::nullopt : std::optional(local.ip);
  return host::route_to(remote.ip, source, remote.scope != 0 ? remote.scope : local.scope)
      .map([&](const host::NextHop& hop) {
        return Route{source.value_or(hop.source),
                     remote.ip.is_link_local() ? hop.interface_index : 0,
                     transport_.device().network().port_for(source.value_or(hop.source)).mtu()};
      });
}

Result<std::unique_ptr<Port>> IwarpConnector::bind(const host::SocketAddress& address,
                                                   const PortUse& use) {
  if (use.qp_type != IBV_QPT_RC)
    return transport_.device().capabilities().refuse("bind an id for UC or UD");
  auto socket = TcpSocket::bind(address, use.ipv6_only, use.shares);
  if (!socket) return pass_on(socket);
  return std::make_unique<TcpPort>(transport_, std::move(*socket), use);
}

}  // namespace farwire::cm
