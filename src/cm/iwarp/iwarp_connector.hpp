#pragma once

#include "cm/connector.hpp"
#include "transport/iwarp/iwarp_transport.hpp"

namespace farwire::cm {

// Makes connections with TCP and MPA. An rdma_cm port is the TCP port of that number.
class IwarpConnector final : public Connector {
 public:
  explicit IwarpConnector(iwarp::IwarpTransport& transport) : transport_(transport) {}

  Result<Route> route(const host::SocketAddress& local, const host::SocketAddress& remote) override;
  Result<std::unique_ptr<Port>> bind(const host::SocketAddress& address,
                                     const PortUse& use) override;
  bool changes_qps_at_once() const override { return true; }

 private:
  iwarp::IwarpTransport& transport_;
};

}  // namespace farwire::cm
