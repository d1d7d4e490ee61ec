#pragma once

#include <map>
#include <span>
#include <vector>

#include "host/ip_address.hpp"
#include "util/error.hpp"
#include "worker/worker.hpp"

namespace farwire::core {

class Device;
class QueuePair;

// The destination QP of every multicast datagram, and the LID of every group.
inline constexpr uint32_t multicast_qp = 0xff'ffff;
inline constexpr uint16_t multicast_lid = 0xc001;

// The multicast groups that this process receives, by GID, and the QPs attached to each.
class Groups {
 public:
  explicit Groups(Device& device) : device_(device) {}

  // These four take the worker's lock. Attaching twice is the same as attaching once.
  Result<> attach(QueuePair& qp, const host::IpAddress& group);
  Result<> detach(QueuePair& qp, const host::IpAddress& group);
  // EBUSY if the QP is attached to any group.
  Result<> check_detached(const QueuePair& qp);
  // Follows attach_locked().
  void wait_for_senders() const;

  // The rest needs the worker's lock. A hold keeps the group's traffic coming from one interface,
  // whether or not a QP is attached.
  Result<> hold(const host::IpAddress& group, unsigned interface_index) REQUIRES(worker_lock);
  void release(const host::IpAddress& group) noexcept REQUIRES(worker_lock);
  Result<> attach_locked(QueuePair& qp, const host::IpAddress& group) REQUIRES(worker_lock);
  Result<> detach_locked(QueuePair& qp, const host::IpAddress& group) REQUIRES(worker_lock);
  void detach_everywhere(QueuePair& qp) noexcept REQUIRES(worker_lock);
  std::span<QueuePair* const> members(const host::IpAddress& group) const REQUIRES(worker_lock);

 private:
  struct Group {
    std::vector<QueuePair*> members;
    unsigned holds = 0;
  };
  using Table = std::map<host::IpAddress, Group>;

  Result<Table::iterator> join(const host::IpAddress& group, unsigned interface_index)
      REQUIRES(worker_lock);
  void leave_if_unused(Table::iterator entry) noexcept REQUIRES(worker_lock);

  Device& device_;
  Table groups_;
};

}  // namespace farwire::core
