#include "core/device/groups.hpp"

#include <algorithm>

#include "core/qp/queue_pair.hpp"
#include "worker/wait.hpp"

namespace farwire::core {

Result<Groups::Table::iterator> Groups::join(const host::IpAddress& group,
                                             unsigned interface_index) {
  if (!device_.capabilities().has_unreliable_qps)
    return device_.capabilities().refuse("join a multicast group");
  if (!group.is_multicast()) return fail(EINVAL, "{} is not a multicast address", group.text());
  if (groups_.size() >= limits::groups && !groups_.contains(group)) {
    return fail(ENOMEM, "the device is in {} groups, which is the limit", limits::groups);
  }
  if (auto started = device_.slot(); !started) return pass_on(started);
  const auto entry = groups_.try_emplace(group).first;
  for (DatagramService* service : device_.datagram_services()) {
    if (auto joined = service->join_group(group, interface_index); !joined) {
      leave_if_unused(entry);
      return pass_on(joined);
    }
  }
  return entry;
}

void Groups::leave_if_unused(Table::iterator entry) noexcept {
  if (!entry->second.members.empty() || entry->second.holds != 0) return;
  for (DatagramService* service : device_.datagram_services()) service->leave_group(entry->first);
  groups_.erase(entry);
}

Result<> Groups::hold(const host::IpAddress& group, unsigned interface_index) {
  return join(group, interface_index).map([](Table::iterator entry) { ++entry->second.holds; });
}

void Groups::release(const host::IpAddress& group) noexcept {
  const auto entry = groups_.find(group);
  --entry->second.holds;
  leave_if_unused(entry);
}

Result<> Groups::attach(QueuePair& qp, const host::IpAddress& group) {
  auto attached = until_settled([&] {
    const WorkerLock lock(device_.worker());
    return attach_locked(qp, group);
  });
  if (attached) wait_for_senders();
  return attached;
}

Result<> Groups::attach_locked(QueuePair& qp, const host::IpAddress& group) {
  if (qp.qp_type != IBV_QPT_UD && device_.capabilities().has_unreliable_qps) {
    return fail(EINVAL, "only a UD QP can be attached to a group");
  }
  const auto known = groups_.find(group);
  auto entry =
      known != groups_.end() ? known : join(group, device_.port().identity()->interface_index);
  if (!entry) return pass_on(entry);
  auto& members = (*entry)->second.members;
  if (std::ranges::count(members, &qp) == 0) members.push_back(&qp);
  return {};
}

// A program may tell a sender to start as soon as it has attached. One that is stopped is skipped.
void Groups::wait_for_senders() const {
  constexpr Duration patience = 500ms;
  const auto is_joining = [&] {
    const WorkerLock lock(device_.worker());
    return std::ranges::any_of(device_.datagram_services(), &DatagramService::is_joining);
  };
  for (Backoff backoff; is_joining();) {
    const Instant now = Clock::now();
    if (backoff.waited(now) > patience) return;
    sleep_until(backoff.next_look(now));
  }
}

Result<> Groups::detach(QueuePair& qp, const host::IpAddress& group) {
  const WorkerLock lock(device_.worker());
  device_.worker().drain();  // What was sent before belongs to the QP.
  return detach_locked(qp, group);
}

Result<> Groups::detach_locked(QueuePair& qp, const host::IpAddress& group) {
  const auto entry = groups_.find(group);
  if (entry == groups_.end() || std::erase(entry->second.members, &qp) == 0) {
    return fail(EINVAL, "the QP is not attached to {}", group.text());
  }
  leave_if_unused(entry);
  return {};
}

void Groups::detach_everywhere(QueuePair& qp) noexcept {
  for (auto next = groups_.begin(); next != groups_.end();) {
    const auto entry = next++;
    if (std::erase(entry->second.members, &qp) != 0) leave_if_unused(entry);
  }
}

Result<> Groups::check_detached(const QueuePair& qp) {
  const WorkerLock lock(device_.worker());
  for (const auto& [gid, group] : groups_) {
    if (std::ranges::count(group.members, &qp) != 0) {
      return fail(EBUSY, "the QP is still attached to the group {}", gid.text());
    }
  }
  return {};
}

std::span<QueuePair* const> Groups::members(const host::IpAddress& group) const {
  const auto entry = groups_.find(group);
  if (entry == groups_.end()) return {};
  return entry->second.members;
}

}  // namespace farwire::core
