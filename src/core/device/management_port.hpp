#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "host/ip_address.hpp"
#include "host/slot.hpp"
#include "util/error.hpp"
#include "worker/worker.hpp"

namespace farwire::core {

// QP 1 of a network transport, for the CM. It may lose, repeat and reorder messages. Calls in both
// directions come with the worker's lock held, and with no QP's lock.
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
    virtual void on_mad(const Peer& peer, std::span<const std::byte> mad) REQUIRES(worker_lock) = 0;
    // A packet to `remote` drew "port unreachable": no process there has the port open.
    virtual void on_port_unreachable(const host::IpAddress& remote) REQUIRES(worker_lock) = 0;
  };

  class Claim {
   public:
    virtual ~Claim() = default;
  };

  virtual ~ManagementPort() = default;
  // Binds the port if that has not been done. Replies find this process only if the top ten bits
  // of its communication ids are the slot that this returns.
  virtual Result<host::SlotNumber> open(Receiver& receiver) REQUIRES(worker_lock) = 0;
  // Why messages may not arrive though the port is open, or "".
  virtual std::string obstacle() REQUIRES(worker_lock) { return {}; }
  // These need open() first.
  virtual Result<std::unique_ptr<Claim>> claim_service(uint64_t service_id,
                                                       const host::IpAddress& address)
      REQUIRES(worker_lock) = 0;
  virtual void send(const Peer& peer, std::span<const std::byte> mad) REQUIRES(worker_lock) = 0;
};

}  // namespace farwire::core
