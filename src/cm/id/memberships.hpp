#pragma once

#include <map>

#include "cm/id/addresses.hpp"
#include "cm/id/event_source.hpp"
#include "cm/id/weak_qp.hpp"

namespace farwire::cm {

// The multicast groups that an id has joined.
class Memberships {
 public:
  Memberships(Manager& manager, rdma_cm_id& id, const Addresses& addresses, EventSource& events)
      : manager_(manager), id_(id), addresses_(addresses), events_(events) {}

  // It may give not_yet().
  Result<> join(const sockaddr* address, bool sends_only, void* user_context) REQUIRES(worker_lock);
  // As the program takes the event of a join. A failure turns it into MULTICAST_ERROR.
  void attach_for(Event& joined) EXCLUDES(worker_lock);
  Result<> leave(const sockaddr* address) EXCLUDES(worker_lock);
  void leave_all() REQUIRES(worker_lock);

 private:
  struct Membership {
    bool receives;
    WeakQp attached{};
  };

  // With a DeviceLock.
  void end(const host::IpAddress& group, const Membership& membership) REQUIRES(worker_lock);

  Manager& manager_;
  rdma_cm_id& id_;
  const Addresses& addresses_;
  EventSource& events_;
  std::map<host::IpAddress, Membership> memberships_;
};

}  // namespace farwire::cm
