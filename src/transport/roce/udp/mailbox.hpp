#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "host/local_socket.hpp"
#include "transport/roce/udp/udp_port.hpp"
#include "worker/worker.hpp"

// Carries a packet from the member that read it to the member that it is for.
//
// Each delivery is a connection of its own. Both ends can then check the other's user, a stopped
// recipient holds nothing of the sender's, and the queue is a listener's backlog: that of a Unix
// datagram socket often ends at ten messages.
namespace farwire::roce {

// A packet whose ICRC has been checked.
struct ForwardedPacket {
  Route route;
  uint16_t identification;
  std::span<const std::byte> bytes;
};

// The process that has claimed the slot, or 0 if there is none that we can see.
pid_t mailbox_owner(uint16_t port, host::SlotNumber slot);

// The sending side. It never blocks or allocates, and is no cancellation point. Each call says
// whether there is such a recipient; if that has no room, the packet is lost.
class Forwarder {
 public:
  explicit Forwarder(uint16_t port) : port_(port) {}

  bool send_to_slot(host::SlotNumber slot, const ForwardedPacket& forwarded);
  bool send_to_service(uint64_t service_id, const ForwardedPacket& forwarded) const;
  // Until this, packets for one slot share a connection.
  void end_of_batch() { connection_.reset(); }

 private:
  uint16_t port_;
  host::SlotNumber connected_slot_{};
  std::optional<host::LocalSocket> connection_;
};

// The receiving side.
class Mailbox {
 public:
  using Handler = std::function<void(const ForwardedPacket&)>;
  using Claim = std::unique_ptr<UdpPort::ServiceClaim>;

  Mailbox(Worker& worker, uint16_t port, Handler handler);
  ~Mailbox();

  // Packets come for as long as the claim is kept, which must not be longer than the mailbox.
  Result<Claim> claim_slot(host::SlotNumber slot) REQUIRES(worker_lock);
  Result<Claim> claim_service(uint64_t service_id, const host::IpAddress& address)
      REQUIRES(worker_lock);

 private:
  class Listener;
  class Delivery;

  Result<Claim> listen(std::string_view name) REQUIRES(worker_lock);
  void take(host::LocalSocket connection) REQUIRES(worker_lock);
  void read(Delivery& delivery);

  Worker& worker_;
  uint16_t port_;
  Handler handler_;
  std::list<Delivery> deliveries_;
  std::vector<std::byte> buffer_;
};

}  // namespace farwire::roce
