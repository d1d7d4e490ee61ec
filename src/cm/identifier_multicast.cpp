#include "base/cancellation.hpp"
#include "cm/identifier.hpp"

namespace farwire::cm {
namespace {

Result<host::IpAddress> group_from(const sockaddr* address) {
  const auto known = address != nullptr ? host::SocketAddress::from(address) : std::nullopt;
  if (!known || !known->ip.is_multicast()) {
    return fail(EINVAL, "the group must be an IPv4 or IPv6 multicast address");
  }
  return known->ip;
}

bool announces(const Event& event, const host::IpAddress& group) {
  return event.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
         core::from_gid(event.param.ud.ah_attr.grh.dgid) == group;
}

}  // namespace

Result<> Identifier::join(const sockaddr* address, bool sends_only, void* user_context) {
  if (device().is_iwarp()) return core::refuse_on_iwarp("join a multicast group");
  auto group = group_from(address);
  if (!group) return pass_on(group);
  const Lock lock(device().engine_lock());
  if (verbs == nullptr || (stage_ != Stage::bound && stage_ != Stage::address_resolved)) {
    return fail(EINVAL, "bind the id to an interface's address, or resolve the group's, first");
  }
  if (qp_type != IBV_QPT_UD) return fail(EINVAL, "multicast needs RDMA_PS_UDP or RDMA_PS_IPOIB");
  if (memberships_.contains(*group)) {
    return fail(EADDRINUSE, "the id has joined {} already", group->text());
  }

  ibv_ah_attr vector = address_vector();
  vector.grh.dgid = core::to_gid(*group);
  vector.dlid = device().identity().is_ethernet ? 0 : core::multicast_lid;
  auto joined = make_event(RDMA_CM_EVENT_MULTICAST_JOIN, 0);
  joined->param.ud = {.private_data = user_context,
                      .ah_attr = vector,
                      .qp_num = core::multicast_qp,
                      .qkey = ours_.queue_key};
  if (!sends_only) {
    const unsigned interface = device().identity().gids[vector.grh.sgid_index].interface_index;
    if (auto held = device().groups().hold(*group, interface); !held) return held;
  }
  memberships_.emplace(*group, Membership{.receives = !sends_only});
  raise(std::move(joined));
  return {};
}

// As in rdma-core, the QP that counts is the one that the id has when the event is taken.
void Identifier::attach_for(Event& joined) {
  const NoCancellation no_cancellation;
  const host::IpAddress group = core::from_gid(joined.param.ud.ah_attr.grh.dgid);
  std::unique_lock lock(device().engine_lock());
  const auto membership = memberships_.find(group);
  if (qp == nullptr || membership == memberships_.end() || !membership->second.receives) return;
  auto& member = *static_cast<core::QueuePair*>(qp);
  membership->second.attached = WeakQp::to(&member);
  const auto attached = device().groups().attach_locked(member, group);
  lock.unlock();
  if (attached) return device().groups().wait_for_senders();
  joined.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  joined.status = -attached.error().code;
}

Result<> Identifier::leave(const sockaddr* address) {
  auto group = group_from(address);
  if (!group) return pass_on(group);
  const Lock lock(device().engine_lock());
  const auto membership = memberships_.find(*group);
  if (membership == memberships_.end()) {
    return fail(EADDRNOTAVAIL, "the id has not joined {}", group->text());
  }
  channel_->events().withdraw_if([&](const Channel::Queue::Entry& queued) {
    return queued.debt == &debt_ && announces(*queued.event, *group);
  });
  device().progress().drain();
  end_membership(*group, membership->second);
  memberships_.erase(membership);
  return {};
}

// The program may have detached the QP itself, or destroyed it.
void Identifier::end_membership(const host::IpAddress& group, const Membership& membership) {
  if (!membership.receives) return;
  if (core::QueuePair* attached = find(membership.attached)) {
    (void)device().groups().detach_locked(*attached, group);
  }
  device().groups().release(group);
}

}  // namespace farwire::cm
