#include "cm/identifier.hpp"

#include <sched.h>

#include <set>

#include "base/cancellation.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "core/attributes.hpp"

namespace farwire::cm {
namespace {

// 2.1 s for each try: twice the packet lifetime that Linux 6.1 assumes on RoCE, which is 18.
constexpr uint8_t default_ack_timeout = 19;

}  // namespace

Identifier::Identifier(Manager& manager, std::shared_ptr<Channel> events, bool synchronous)
    : rdma_cm_id{.channel = events.get()},
      manager_(manager),
      channel_(std::move(events)),
      synchronous_(synchronous),
      path_{.mtu = core::port_mtu(manager.device()), .ack_timeout = default_ack_timeout},
      ours_{.first_psn = static_cast<uint32_t>(random_bits() & 0xff'ffff),
            .queue_key = RDMA_UDP_QKEY} {}

Result<Identifier*> Identifier::create(Manager& manager, Channel* channel, void* user_context,
                                       rdma_port_space space, ibv_qp_type type) {
  if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB &&
      space != RDMA_PS_IPOIB) {
    return fail(EINVAL, "unknown port space {:#x}", static_cast<unsigned>(space));
  }
  if (auto ready = manager.create_default_domain(); !ready) return pass_on(ready);
  auto events =
      channel != nullptr ? channel->shared_from_this() : Channel::create(manager.device());
  if (!events) return pass_on(events);
  std::unique_ptr<Identifier> id(new Identifier(manager, std::move(*events), channel == nullptr));
  id->context = user_context;
  id->ps = id->path_.space = space;
  if (space == RDMA_PS_TCP) type = IBV_QPT_RC;
  if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB) type = IBV_QPT_UD;
  id->qp_type = id->path_.qp_type = type;
  const Lock lock(manager.device().engine_lock());
  return &manager.add(std::move(id));
}

void Identifier::acknowledge_held_event() {
  if (event != nullptr) Event::acknowledge(std::exchange(event, nullptr));
}

// Ends the id's events, and the ids of requests that the program has not taken.
void Identifier::close() {
  listener_.reset();
  session_.reset();
  held_disconnect_.reset();
  port_.reset();
  for (const auto& [group, membership] : memberships_) end_membership(group, membership);
  memberships_.clear();
  for (const auto& entry : channel_->events().withdraw_if(
           [&](const Channel::Queue::Entry& queued) { return queued.debt == &debt_; })) {
    if (entry.event->listen_id == nullptr) continue;
    Identifier& unseen = from(entry.event->id);
    unseen.session_.reset();
    unseen.channel_->events().withdraw(unseen.debt_);
    manager_.erase(unseen);
  }
}

void Identifier::destroy() {
  acknowledge_held_event();
  Mutex& engine_lock = device().engine_lock();
  {
    const Lock lock(engine_lock);
    close();
  }
  debt_.wait_until_paid("rdma_destroy_id");
  const Lock lock(engine_lock);
  manager_.erase(*this);
}

void Identifier::move_to(const std::shared_ptr<Channel>& target) {
  // The ids of requests that are still queued go along, each with its later events.
  std::set<const rdma_cm_id*> moving{this};
  auto entries = channel_->events().withdraw_if([&](const Channel::Queue::Entry& queued) {
    if (queued.event->listen_id == this) moving.insert(queued.event->id);
    return moving.contains(queued.event->id);
  });
  for (const auto& entry : entries) {
    from(entry.event->id).channel_ = target;
    entry.event->id->channel = target.get();
  }
  channel_ = target;
  channel = target.get();
  for (auto& entry : entries) target->events().push(std::move(entry.event), entry.debt);
}

Result<> Identifier::migrate(Channel* target) {
  if (target == nullptr && synchronous_) return fail(EINVAL, "the id is synchronous already");
  auto events = target != nullptr ? target->shared_from_this() : Channel::create(device());
  if (!events) return pass_on(events);
  if (synchronous_) acknowledge_held_event();
  debt_.wait_until_paid("rdma_migrate_id");
  const Lock lock(device().engine_lock());
  move_to(*events);
  synchronous_ = target == nullptr;
  return {};
}

bool Identifier::hand_over(const Event& request) {
  const NoCancellation no_cancellation;
  Identifier& listener = from(request.listen_id);
  if (path_.is_remote) ++listener.backlog_room_;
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

void Identifier::wait_for_hand_over() const {
  while (awaits_hand_over_) sched_yield();
}

std::unique_ptr<Event> Identifier::make_event(rdma_cm_event_type type, int status) {
  auto made = std::make_unique<Event>();
  made->id = this;
  made->event = type;
  made->status = status;
  made->debt = &debt_;
  return made;
}

void Identifier::raise(std::unique_ptr<Event> raised) {
  core::EventDebt* debt = raised->debt;
  channel_->events().push(std::move(raised), debt);
}

Result<> Identifier::complete() {
  if (!synchronous_) return {};
  acknowledge_held_event();
  auto taken = channel_->take();
  if (!taken) return pass_on(taken);
  event = *taken;
  if (event->status == 0) return {};
  // A positive status is the peer's reason. As an event, it would be no failure of a call.
  return blameless(fail(event->status < 0 ? -event->status : ECONNREFUSED,
                        "it ended with status {}", event->status));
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

  const Lock lock(device().engine_lock());
  if (is_flag && stage_ > Stage::bound) return fail(EINVAL, "option {} comes too late", name);
  switch (name) {
    case RDMA_OPTION_ID_TOS: path_.traffic_class = static_cast<uint8_t>(number); break;
    case RDMA_OPTION_ID_REUSEADDR: reuse_address_ = number != 0; break;
    case RDMA_OPTION_ID_AFONLY: ipv6_only_ = number != 0; break;
    default:
      if (qp_type != IBV_QPT_RC || number > 31) {
        return fail(EINVAL, "an ACK timeout is for RC, and at most 31");
      }
      path_.ack_timeout = static_cast<uint8_t>(number);
      has_own_ack_timeout_ = true;
  }
  return {};
}

}  // namespace farwire::cm
