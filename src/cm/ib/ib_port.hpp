#pragma once

#include <optional>
#include <unordered_map>

#include "cm/connector.hpp"
#include "host/port_claim.hpp"

namespace farwire::cm {

class IbConnector;

// A port of one of rdma_cm's own port spaces, which the processes of a network namespace share.
class IbPort final : public Port {
 public:
  // What the ports of a process have in common.
  struct Registry {
    host::EphemeralPorts ephemeral;
    // Those that ids share under RDMA_OPTION_ID_REUSEADDR, and so do not claim.
    std::unordered_map<const IbPort*, host::Binding> shared;
  };

  IbPort(IbConnector& connector, Registry& registry, const host::Binding& binding)
      : connector_(connector), registry_(registry), binding_(binding) {}
  ~IbPort() override;
  Result<> take(const PortUse& use);

  uint16_t number() const override { return binding_.port; }
  Result<std::unique_ptr<Listener>> listen(bool ipv6_only, Listener::Observer& observer) override;
  Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                           Session::Observer& observer) override
      REQUIRES(worker_lock);

 private:
  Result<> take_ephemeral(bool may_listen);
  Result<> claim(bool shares);

  IbConnector& connector_;
  Registry& registry_;
  host::Binding binding_;
  bool is_ephemeral_ = false;
  std::optional<host::PortClaim> claim_;
};

}  // namespace farwire::cm
