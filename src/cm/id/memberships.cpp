#include "cm/id/memberships.hpp"

namespace farwire::cm {
namespace {

Result<host::IpAddress> group_from(const sockaddr* address) {
  const auto known = address != nullptr ? host::SocketAddress::from(address) : std::nullopt;
  if (!known || !known->ip.is_multicast()) {
    return fail(EINVAL, "the group must be an IPv4 or IPv6 multicast address");
  }
  return known->ip;
}

host::IpAddress group_of(const Event& joined) {
  return core::from_gid(joined.param.ud.ah_attr.grh.dgid);
}

}  // namespace

Result<> Memberships::join(const sockaddr* address, bool sends_only, void* user_context) {
  auto group = group_from(address);
  if (!group) return pass_on(group);
  if (id_.qp_type != IBV_QPT_UD)
    return fail(EINVAL, "multicast needs RDMA_PS_UDP or RDMA_PS_IPOIB");
  if (memberships_.contains(*group)) {
    return fail(EADDRINUSE, "the id has joined {} already", group->text());
  }
  core::Device& device = addresses_.device();
  ibv_ah_attr vector = addresses_.address_vector();
  vector.grh.dgid = core::to_gid(*group);
  vector.dlid = device.port().is_ethernet() ? 0 : core::multicast_lid;
  auto joined = events_.make(RDMA_CM_EVENT_MULTICAST_JOIN);
  joined->param.ud = {.private_data = user_context,
                      .ah_attr = vector,
                      .qp_num = core::multicast_qp,
                      .qkey = RDMA_UDP_QKEY};
  if (!sends_only) {
    const unsigned interface =
        device.port().identity()->gids[vector.grh.sgid_index].interface_index;
    const DeviceLock lock(manager_, device);
    if (auto held = device.groups().hold(*group, interface); !held) return held;
  }
  memberships_.emplace(*group, Membership{.receives = !sends_only});
  events_.raise(std::move(joined));
  return {};
}

// As in rdma-core, the QP that counts is the one that the id has when the event is taken.
void Memberships::attach_for(Event& joined) {
  core::Groups& groups = addresses_.device().groups();
  Result<> attached;
  {
    const WorkerLock lock(manager_.worker());
    const auto membership = memberships_.find(group_of(joined));
    if (id_.qp == nullptr || membership == memberships_.end() || !membership->second.receives)
      return;
    const DeviceLock device(manager_, addresses_.device());
    auto& member = *static_cast<core::QueuePair*>(id_.qp);
    membership->second.attached = WeakQp(&member);
    attached = groups.attach_locked(member, membership->first);
  }
  if (attached) return groups.wait_for_senders();
  joined.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  joined.status = -attached.error().code;
}

Result<> Memberships::leave(const sockaddr* address) {
  auto group = group_from(address);
  if (!group) return pass_on(group);
  const WorkerLock lock(manager_.worker());
  const auto membership = memberships_.find(*group);
  if (membership == memberships_.end()) {
    return fail(EADDRNOTAVAIL, "the id has not joined {}", group->text());
  }
  events_.channel()->events().withdraw_if([&](const Channel::Queue::Entry& queued) {
    return queued.debt == &events_.debt() && queued.event->event == RDMA_CM_EVENT_MULTICAST_JOIN &&
           group_of(*queued.event) == *group;
  });
  const DeviceLock device(manager_, addresses_.device());
  addresses_.device().worker().drain();  // What was sent before belongs to the QP.
  end(*group, membership->second);
  memberships_.erase(membership);
  return {};
}

void Memberships::leave_all() {
  const DeviceLock lock(manager_, addresses_.device());
  for (const auto& [group, membership] : memberships_) end(group, membership);
  memberships_.clear();
}

// The program may have detached the QP itself, or destroyed it.
void Memberships::end(const host::IpAddress& group, const Membership& membership) {
  if (!membership.receives) return;
  core::Device& device = addresses_.device();
  if (core::QueuePair* attached = membership.attached.find(device)) {
    (void)device.groups().detach_locked(*attached, group);
  }
  device.groups().release(group);
}

}  // namespace farwire::cm
