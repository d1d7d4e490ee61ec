#include "cm/id/identifier.hpp"

#include <sched.h>

#include <set>

#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "worker/wait.hpp"

namespace farwire::cm {
namespace {

// As on Linux, it also stands for a backlog that is not positive.
constexpr int largest_backlog = 1024;

}  // namespace

// Life

Identifier::Identifier(Manager& manager, std::shared_ptr<Channel> events, rdma_port_space space,
                       ibv_qp_type type)
    : rdma_cm_id{.ps = space, .qp_type = type},
      manager_(manager),
      events_(*this, std::move(events)) {}

Result<Identifier*> Identifier::create(Manager& manager, Channel* channel, void* user_context,
                                       rdma_port_space space, ibv_qp_type type) {
  if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB &&
      space != RDMA_PS_IPOIB) {
    return fail(EINVAL, "unknown port space {:#x}", static_cast<unsigned>(space));
  }
  auto events =
      channel != nullptr ? channel->shared_from_this() : Channel::create(manager.first_device());
  if (!events) return pass_on(events);
  if (space == RDMA_PS_TCP) type = IBV_QPT_RC;
  if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB) type = IBV_QPT_UD;
  std::unique_ptr<Identifier> id(new Identifier(manager, std::move(*events), space, type));
  id->context = user_context;
  id->synchronous_ = channel == nullptr;
  const WorkerLock lock(manager.worker());
  return &manager.add(std::move(id));
}

// Ends the id's events, and the ids of requests that the program has not taken.
void Identifier::close() {
  listener_.reset();
  connection_.close();
  addresses_.unbind();
  memberships_.leave_all();
  for (const auto& entry : events_.channel()->events().withdraw_if(
           [&](const Channel::Queue::Entry& queued) { return queued.debt == &events_.debt(); })) {
    if (entry.event->listen_id == nullptr) continue;
    Identifier& unseen = from(entry.event->id);
    unseen.close();
    manager_.erase(unseen);
  }
}

void Identifier::destroy() {
  acknowledge_held_event();
  {
    const WorkerLock lock(manager_.worker());
    close();
  }
  events_.debt().wait_until_paid("rdma_destroy_id");
  const WorkerLock lock(manager_.worker());
  manager_.erase(*this);
}

ibv_qp* Identifier::give_up_qp() {
  const WorkerLock lock(manager_.worker());
  connection_.forget_qp();
  return std::exchange(qp, nullptr);
}

Result<> Identifier::set_option(int level, int name, std::span<const std::byte> value) {
  if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) {
    return fail(EOPNOTSUPP, "paths cannot be set");
  }
  if (level != RDMA_OPTION_ID || name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT) {
    return fail(ENOSYS, "unknown option {} of level {}", name, level);
  }
  const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
  if (value.size() != (is_flag ? sizeof(int) : sizeof(uint8_t))) {
    return fail(EINVAL, "option {} does not have {} bytes", name, value.size());
  }
  const int number = is_flag ? load<int>(value.data()) : load<uint8_t>(value.data());

  const WorkerLock lock(manager_.worker());
  if (is_flag && stage_ > Stage::bound) return fail(EINVAL, "option {} comes too late", name);
  switch (name) {
    case RDMA_OPTION_ID_TOS: addresses_.set_traffic_class(static_cast<uint8_t>(number)); break;
    case RDMA_OPTION_ID_REUSEADDR: addresses_.options().reuses_address = number != 0; break;
    case RDMA_OPTION_ID_AFONLY: addresses_.options().is_ipv6_only = number != 0; break;
    default:
      if (qp_type != IBV_QPT_RC || number > 31) {
        return fail(EINVAL, "an ACK timeout is for RC, and at most 31");
      }
      addresses_.set_ack_timeout(static_cast<uint8_t>(number));
  }
  return {};
}

// Events

void Identifier::acknowledge_held_event() {
  if (event != nullptr) Event::acknowledge(std::exchange(event, nullptr));
}

Result<> Identifier::complete() {
  if (!synchronous_) return {};
  acknowledge_held_event();
  auto taken = events_.channel()->take();
  if (!taken) return pass_on(taken);
  event = *taken;
  if (event->status == 0) return {};
  // A positive status is the peer's reason. As an event, it would be no failure of a call.
  return blameless(fail(event->status < 0 ? -event->status : ECONNREFUSED,
                        "it ended with status {}", event->status));
}

bool Identifier::on_taken(Event& taken) {
  const NoCancellation no_cancellation;
  if (taken.listen_id != nullptr) return hand_over(from(taken.listen_id));
  // Another thread may have taken this id's request a moment ago.
  while (awaits_hand_over_) sched_yield();
  if (taken.event == RDMA_CM_EVENT_MULTICAST_JOIN) memberships_.attach_for(taken);
  return connection_.on_taken(taken);
}

void Identifier::move_to(const std::shared_ptr<Channel>& target) {
  // The ids of requests that are still queued go along, each with its later events.
  std::set<const rdma_cm_id*> moving{this};
  auto entries = events_.channel()->events().withdraw_if([&](const Channel::Queue::Entry& queued) {
    if (queued.event->listen_id == this) moving.insert(queued.event->id);
    return moving.contains(queued.event->id);
  });
  for (const auto& entry : entries) from(entry.event->id).events_.set_channel(target);
  events_.set_channel(target);
  for (auto& entry : entries) target->events().push(std::move(entry.event), entry.debt);
}

Result<> Identifier::migrate(Channel* target) {
  if (target == nullptr && synchronous_) return fail(EINVAL, "the id is synchronous already");
  auto events = target != nullptr ? target->shared_from_this() : Channel::create(device());
  if (!events) return pass_on(events);
  if (synchronous_) acknowledge_held_event();
  events_.debt().wait_until_paid("rdma_migrate_id");
  const WorkerLock lock(manager_.worker());
  move_to(*events);
  synchronous_ = target == nullptr;
  return {};
}

// The steps to a connection or a group

Result<> Identifier::bind(const sockaddr* address) {
  auto wanted = address_from(address);
  if (!wanted) return pass_on(wanted);
  const WorkerLock lock(manager_.worker());
  return bind_locked(*wanted, true);
}

Result<> Identifier::bind_locked(const host::SocketAddress& address, bool may_listen) {
  if (stage_ != Stage::idle) return fail(EINVAL, "the id is bound already");
  return addresses_.bind(address, may_listen).map([&] { stage_ = Stage::bound; });
}

Result<> Identifier::resolve_address(const sockaddr* source, const sockaddr* destination) {
  auto remote = address_from(destination);
  if (!remote) return pass_on(remote);
  const WorkerLock lock(manager_.worker());
  if (stage_ > Stage::bound) return fail(EINVAL, "the id is listening or resolved already");

  Result<host::SocketAddress> local =
      host::SocketAddress{remote->family, host::IpAddress::wildcard(remote->ip.is_ipv4())};
  if (stage_ == Stage::bound) {
    local = addresses_.path().local;
  } else if (source != nullptr && source->sa_family != AF_UNSPEC) {
    local = address_from(source);
  }
  if (!local) return pass_on(local);
  if (local->family != remote->family) {
    return fail(EINVAL, "{} and {} are of different families", local->text(), remote->text());
  }
  if (stage_ == Stage::idle) {
    if (auto bound = bind_locked(*local, false); !bound) return bound;
  }

  if (const auto resolved = addresses_.resolve(*remote); !resolved) {
    warn_of_failure("cannot resolve an address: {}", resolved.error().cause);
    events_.raise(events_.make(RDMA_CM_EVENT_ADDR_ERROR, -resolved.error().code));
    return {};
  }
  stage_ = Stage::address_resolved;
  events_.raise(events_.make(RDMA_CM_EVENT_ADDR_RESOLVED));
  return {};
}

Result<> Identifier::resolve_route() {
  const WorkerLock lock(manager_.worker());
  if (stage_ != Stage::address_resolved) return fail(EINVAL, "resolve the address first, and once");
  stage_ = Stage::route_resolved;
  addresses_.publish_route();
  events_.raise(events_.make(RDMA_CM_EVENT_ROUTE_RESOLVED));
  return {};
}

Result<> Identifier::connect(const rdma_conn_param* parameters) {
  return until_settled([&]() -> Result<> {
    const WorkerLock lock(manager_.worker());
    if (stage_ != Stage::route_resolved) return fail(EINVAL, "resolve the route first, and once");
    return connection_.connect(parameters).map([&] { stage_ = Stage::session; });
  });
}

Result<> Identifier::join(const sockaddr* address, bool sends_only, void* user_context) {
  const core::Capabilities& capabilities = device().capabilities();
  if (!capabilities.has_unreliable_qps) return capabilities.refuse("join a multicast group");
  return until_settled([&]() -> Result<> {
    const WorkerLock lock(manager_.worker());
    if (verbs == nullptr || (stage_ != Stage::bound && stage_ != Stage::address_resolved)) {
      return fail(EINVAL, "bind the id to an interface's address, or resolve the group's, first");
    }
    return memberships_.join(address, sends_only, user_context);
  });
}

// Listening

Result<> Identifier::listen(int backlog) {
  return until_settled([&]() -> Result<> {
    const WorkerLock lock(manager_.worker());
    if (stage_ == Stage::listening) return {};
    if (stage_ == Stage::idle) {
      if (auto bound = bind_locked({AF_INET, host::IpAddress::wildcard(true)}, true); !bound) {
        return bound;
      }
    }
    if (stage_ != Stage::bound) return fail(EINVAL, "the id is in use for a connection");
    room_for_hosts_ = backlog > 0 ? std::min(backlog, largest_backlog) : largest_backlog;
    // Other hosts repeat a request that finds no room. Other users do not, so they get the most.
    room_for_users_ = largest_backlog;
    auto listener = addresses_.port().listen(addresses_.options().is_ipv6_only, *this);
    if (!listener) return pass_on(listener);
    listener_ = std::move(*listener);
    stage_ = Stage::listening;
    return {};
  });
}

void Identifier::change_room(const Path& path, int change) {
  if (path.is_remote) room_for_hosts_ += change;
  if (path.is_other_users) room_for_users_ += change;
}

void Identifier::on_request(std::unique_ptr<Session> session, const Path& path,
                            const Terms& theirs) {
  Identifier& id = manager_.add(
      std::unique_ptr<Identifier>(new Identifier(manager_, events_.channel(), ps, path.qp_type)));
  id.awaits_hand_over_ = true;
  id.stage_ = Stage::session;
  id.addresses_.take_request(path, addresses_);
  change_room(path, -1);
  auto request = id.connection_.take_request(std::move(session), theirs);
  request->listen_id = this;
  events_.raise(std::move(request));
}

// Readies a new id as the program takes its request. False if it had to be destroyed instead.
bool Identifier::hand_over(Identifier& listener) {
  listener.change_room(addresses_.path(), 1);
  context = listener.context;
  const bool is_shared = !listener.synchronous_;
  awaits_hand_over_ = false;
  if (is_shared) return true;
  const auto migrated = migrate(nullptr);
  if (migrated) return true;
  warn("a connection request was rejected: {}", migrated.error().cause);
  destroy();
  return false;
}

}  // namespace farwire::cm
