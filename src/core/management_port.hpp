#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/error.hpp"
#include "host/ip_address.hpp"
#include "host/slot.hpp"

namespace farwire::core {

// QP 1 of a network transport, for the CM. It may lose, repeat and reorder messages. Calls in both
// directions come with the engine lock held, and with no QP's lock.
class ManagementPort {
 public:
  struct Peer {
    host::IpAddress local;
    host::IpAddress remote;
    uint32_t scope;  // For link-local addresses.

    auto operator<=>(const Peer&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void on_mad(const Peer& peer, std::span<const std::byte> mad) = 0;
    // A packet to `remote` drew "port unreachable": no process there has the port open.
    virtual void on_port_unreachable(const host::IpAddress& remote) = 0;
  };

  class Claim {
   public:
    virtual ~Claim() = default;
  };

  virtual ~ManagementPort() = default;
  // Binds the port if that has not been done. Replies find this process only if the top ten bits
  // of its communication ids are the slot that this returns.
  virtual Result<host::SlotNumber> open(Receiver& receiver) = 0;
  // These need open() first.
  virtual Result<std::unique_ptr<Claim>> claim_service(uint64_t service_id,
                                                       const host::IpAddress& address) = 0;
  virtual void send(const Peer& peer, std::span<const std::byte> mad) = 0;
};

}  // namespace farwire::core
