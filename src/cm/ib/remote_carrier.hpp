#pragma once

#include <infiniband/verbs.h>

#include <map>

#include "cm/ib/carrier.hpp"
#include "core/device/management_port.hpp"

namespace farwire::cm {

// Carries CM messages between one address of this host and one of another, on QP 1. It may lose,
// repeat and reorder them.
class RemoteCarrier final : public Carrier {
 public:
  using Peer = core::ManagementPort::Peer;
  using Directory = std::map<Peer, RemoteCarrier*>;

  // It is in `directory` for as long as it lives.
  RemoteCarrier(core::ManagementPort& port, Directory& directory, const Peer& peer, uint64_t guid)
      : port_(port), directory_(directory), peer_(peer), guid_(guid) {
    directory_.emplace(peer_, this);
  }
  ~RemoteCarrier() override { directory_.erase(peer_); }

  const Peer& peer() const { return peer_; }
  void send(const wire::CmMessage& message) override REQUIRES(worker_lock);
  void reject_mtu(const wire::CmMessage& request, ibv_mtu largest) REQUIRES(worker_lock);

 private:
  core::ManagementPort& port_;
  Directory& directory_;
  Peer peer_;
  uint64_t guid_;
};

}  // namespace farwire::cm
