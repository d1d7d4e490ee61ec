#pragma once

#include <map>
#include <set>
#include <vector>

#include "transport/shm/links.hpp"

namespace farwire::shm {

// UD and multicast within a host. A datagram rides whole in the ring of its destination.
//
// Every device that sends or receives multicast has a link to every other, and shows in its
// Presence which groups it may want. A sender puts a copy in each such ring.
class Datagrams final : public core::DatagramService {
 public:
  Datagrams(core::Device& device, Links& links, Presence& presence)
      : device_(device), links_(links), presence_(presence) {}

  void receive(const Header& header, std::span<const std::byte> body) REQUIRES(worker_lock);

 private:
  // How long a stopped peer may hold up a UD QP's other traffic.
  static constexpr Duration patience_with_a_full_ring = 500ms;

  Sent send_datagram(core::QueuePair& qp, core::SendRequest& request,
                     bool has_worker_lock) override;
  Result<> join_group(const host::IpAddress& group, unsigned interface_index) override
      REQUIRES(worker_lock);
  void leave_group(const host::IpAddress& group) noexcept override;
  bool is_joining() const override REQUIRES(worker_lock);
  Sent send_to_group(core::QueuePair& qp, core::SendRequest& request) override
      REQUIRES(worker_lock);

  Sent push_datagram(Link& link, core::QueuePair& qp, const core::SendRequest& request);
  void deliver(core::QueuePair& qp, const Header& header, std::span<const std::byte> body);
  Result<> meet_multicast_peers() REQUIRES(worker_lock);

  core::Device& device_;
  Links& links_;
  Presence& presence_;
  // Until when each slot is taken to be another user's.
  std::map<host::SlotNumber, Instant> other_users_;
  Descriptor multicast_name_;  // Held once the device has used multicast.
  std::set<host::IpAddress> groups_;
  std::vector<Link*> audience_;  // Of the datagram that is being sent, by slot.
};

}  // namespace farwire::shm
