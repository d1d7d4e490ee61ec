#include "cm/ib/ib_port.hpp"

#include "cm/ib/ib_connector.hpp"

namespace farwire::cm {

IbPort::~IbPort() {
  registry_.shared.erase(this);
  if (is_ephemeral_) registry_.ephemeral.give_back(binding_.port);
}

Result<> IbPort::take(const PortUse& use) {
  auto taken = binding_.port != 0 ? claim(use.shares) : take_ephemeral(use.may_listen);
  // Others may share the port until one of them listens.
  if (taken && use.shares) {
    registry_.shared.emplace(this, binding_);
    claim_.reset();
  }
  return taken;
}

// A port that a program has asked for by number can lie in our block.
Result<> IbPort::take_ephemeral(bool may_listen) {
  for (;;) {
    auto port = registry_.ephemeral.take();
    if (!port) return pass_on(port);
    binding_.port = *port;
    auto claimed = may_listen ? claim(false) : Result<>();
    is_ephemeral_ = claimed || claimed.error().code != EADDRINUSE;
    if (is_ephemeral_) return claimed;
  }
}

Result<> IbPort::claim(bool shares) {
  for (const auto& [port, shared] : registry_.shared) {
    if (!shares && port != this && shared.overlaps(binding_)) {
      return fail(EADDRINUSE, "another id is bound to port {}", binding_.port);
    }
  }
  core::HostNetwork& network = connector_.device().network();
  network.refresh();
  return host::PortClaim::take(binding_, *network.current()).map([&](host::PortClaim taken) {
    claim_ = std::move(taken);
  });
}

Result<std::unique_ptr<Listener>> IbPort::listen(bool ipv6_only, Listener::Observer& observer) {
  if (std::exchange(binding_.ipv6_only, ipv6_only) != ipv6_only) claim_.reset();
  return (claim_ ? Result<>() : claim(false)).and_then([&]() REQUIRES(worker_lock) {
    return connector_.listen(binding_, *claim_, observer);
  });
}

Result<std::unique_ptr<Session>> IbPort::connect(const Path& path, const Terms& ours,
                                                 Session::Observer& observer) {
  return connector_.connect(path, ours, observer);
}

}  // namespace farwire::cm
