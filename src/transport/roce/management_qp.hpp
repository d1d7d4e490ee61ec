#pragma once

#include <array>
#include <deque>
#include <vector>

#include "core/device/device.hpp"
#include "core/device/management_port.hpp"
#include "transport/roce/mad_log.hpp"
#include "transport/roce/udp/udp_port.hpp"
#include "wire/cm_message.hpp"

namespace farwire::roce {

class RoceTransport;

// QP 1. The CM changes QPs, so it hears of things only after the batch that brought them.
class ManagementQp final : public core::ManagementPort, Task {
 public:
  ManagementQp(core::Device& device, RoceTransport& transport)
      : Task(device.worker()), device_(device), transport_(transport) {}

  // False for a packet that is dropped.
  bool take(const Received& received);
  // Whether an ICMP error quotes a message that was sent lately.
  bool has_sent(Instant now, const PathError& error) const {
    return sent_.has(now, error.destination, error.quote->psn);
  }
  void on_port_unreachable(const host::IpAddress& remote);

 private:
  struct Mad {
    Peer peer;
    std::array<std::byte, wire::CmMessage::size> bytes;
  };

  Result<host::SlotNumber> open(ManagementPort::Receiver& receiver) override REQUIRES(worker_lock);
  Result<std::unique_ptr<Claim>> claim_service(uint64_t service_id,
                                               const host::IpAddress& address) override
      REQUIRES(worker_lock);
  void send(const Peer& peer, std::span<const std::byte> mad) override;
  std::string obstacle() override;
  void run(Instant now) override REQUIRES(worker_lock);

  core::Device& device_;
  RoceTransport& transport_;
  ManagementPort::Receiver* manager_ = nullptr;
  std::deque<Mad> arrived_;
  std::vector<host::IpAddress> closed_ports_;
  MadLog sent_;
};

}  // namespace farwire::roce
