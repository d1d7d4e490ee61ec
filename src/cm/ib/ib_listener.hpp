#pragma once

#include <list>
#include <memory>
#include <vector>

#include "cm/connector.hpp"
#include "cm/ib/remote_hosts.hpp"
#include "host/port_claim.hpp"
#include "worker/acceptor.hpp"

namespace farwire::cm {

class IbConnector;

// Keeps a port open to this host's processes, and to other hosts once it has claimed the service.
class IbListener final : public Listener {
 public:
  IbListener(IbConnector& connector, const host::Binding& binding, Observer& observer,
             std::vector<Descriptor> sockets);
  ~IbListener() override;

  Result<> start(host::Users users) REQUIRES(worker_lock);
  Result<> claim(RemoteHosts& hosts) REQUIRES(worker_lock);

  bool serves(const Path& path) const {
    return binding_.space == path.space && binding_.port == path.local.port &&
           binding_.covers(path.local.ip);
  }
  const host::Binding& binding() const { return binding_; }
  bool has_claimed() const { return claim_ != nullptr; }
  Observer& observer() const { return observer_; }

 private:
  IbConnector& connector_;
  host::Binding binding_;
  Observer& observer_;
  std::vector<Descriptor> sockets_;
  std::list<Acceptor> acceptors_;
  std::unique_ptr<core::ManagementPort::Claim> claim_;
};

}  // namespace farwire::cm
