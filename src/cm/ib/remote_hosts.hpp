#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cm/connector.hpp"
#include "cm/ib/remote_carrier.hpp"
#include "core/device/device.hpp"

namespace farwire::cm {

// The CM's side of the management port: routes and carriers to other hosts, and the probes that
// find out when a host's last process has gone.
class RemoteHosts final : core::ManagementPort::Receiver, Task {
 public:
  using Peer = core::ManagementPort::Peer;

  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void on_message(RemoteCarrier& carrier, const wire::CmMessage& message) = 0;
    virtual void on_port_unreachable(const host::IpAddress& remote) = 0;
    // Those with a connection that is open or being made. They may repeat.
    virtual std::vector<RemoteCarrier*> waiting_carriers() const = 0;
  };

  RemoteHosts(core::Device& device, core::ManagementPort& port, Receiver& receiver)
      : Task(device.worker()), device_(device), port_(port), receiver_(receiver) {}

  // Routing picks the source if the local address is a wildcard.
  Result<Route> route(const Peer& peer) const;

  // It may give not_yet().
  Result<> open() REQUIRES(worker_lock);
  std::string obstacle() REQUIRES(worker_lock) { return port_.obstacle(); }
  // These need open() first.
  host::SlotNumber slot() const { return *slot_; }
  Result<std::unique_ptr<core::ManagementPort::Claim>> claim_service(uint64_t service_id,
                                                                     const host::IpAddress& address)
      REQUIRES(worker_lock) {
    return port_.claim_service(service_id, address);
  }
  std::shared_ptr<RemoteCarrier> carrier_to(Peer peer);
  // The probes stop by themselves when no carrier is waiting.
  void keep_probing();

 private:
  void on_mad(const Peer& peer, std::span<const std::byte> mad) override;
  void on_port_unreachable(const host::IpAddress& remote) override {
    receiver_.on_port_unreachable(remote);
  }
  void run(Instant now) override REQUIRES(worker_lock);

  core::Device& device_;
  core::ManagementPort& port_;
  Receiver& receiver_;
  std::optional<host::SlotNumber> slot_;
  RemoteCarrier::Directory carriers_;
};

}  // namespace farwire::cm
