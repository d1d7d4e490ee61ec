#include <algorithm>

#include "api/reflective/member.hpp"
#include "farwire/reflective.hpp"

namespace farwire {
namespace detail {
namespace {

using reflective::most_members;
using reflective::Replica;

void check_config(const ReflectiveConfig& config) {
  constexpr size_t least_backlog = size_t{128} * 1024, most_backlog = size_t{1} << 30;
  constexpr size_t largest_size = size_t{1} << 40;
  const size_t count = config.members.size();
  if (count == 0 || count > most_members) {
    fail(Errc::invalid_argument, "a reflective memory has 1 to {} members, not {}", most_members,
         count);
  }
  if (config.id < 0 || config.id >= std::ssize(config.members)) {
    fail(Errc::invalid_argument, "the ids are 0 to {}, so there is no {}", count - 1, config.id);
  }
  for (const std::string& member : config.members) {
    if (std::ranges::count(config.members, member) > 1) {
      fail(Errc::invalid_argument, "two members have the address {}", member);
    }
  }
  if (config.size == 0 || config.size > largest_size) {
    fail(Errc::invalid_argument, "the size is from 1 to {} bytes, not {}", largest_size,
         config.size);
  }
  if (!std::has_single_bit(config.backlog) || config.backlog < least_backlog ||
      config.backlog > most_backlog) {
    fail(Errc::invalid_argument, "the backlog is a power of two from {} to {}, not {}",
         least_backlog, most_backlog, config.backlog);
  }
  if (config.patience < 10ms || config.patience > 24h) {
    fail(Errc::invalid_argument, "the patience is from 10 ms to a day, not {} ms",
         config.patience / 1ms);
  }
}

void check_range(const Member& member, const char* action, size_t offset, size_t size) {
  const size_t whole = member.copy().size();
  if (offset > whole || size > whole - offset) [[unlikely]] {
    fail(Errc::out_of_range, "cannot {} {} bytes at offset {}: the reflective memory has {} bytes",
         action, size, static_cast<int64_t>(offset), whole);
  }
}

[[noreturn]] void fail_for_lost_lock(const Member& member) {
  fail(Errc::peer_lost, "the others went on without member {} while it held the lock", member.id());
}

// These need the hub's lock.

void await_room(Member& member, Instant deadline, size_t written = 0) {
  Replica& replica = member.replica();
  if (!replica.has_room()) [[unlikely]] {
    member.advance();
    if (!member.hub().wait([&] { return replica.has_room(); }, deadline)) {
      fail(Errc::timed_out, "member {} is a whole backlog ahead, and has written only {} bytes",
           member.id(), written);
    }
  }
  if (replica.lock().refuses_writes()) fail_for_lost_lock(member);
}

void write_in_pieces(Member& member, size_t offset, std::span<const std::byte> data,
                     Replica::Source source, Instant deadline) {
  constexpr size_t most = ReflectiveMemory::max_record;
  for (size_t done = 0; done < data.size(); done += most) {
    await_room(member, deadline, done);
    member.replica().write(offset + done, data.subspan(done, std::min(data.size() - done, most)),
                           source);
    member.follow_up();
  }
}

void notify_set(Member& member, reflective::Members targets, uint32_t value, Instant deadline) {
  await_room(member, deadline);
  member.replica().notify(targets, value);
  member.follow_up();
}

template <class Item>
std::optional<Item> take_unread(Member& member, reflective::Unread<Item>& unread,
                                Instant deadline) {
  if (!member.hub().wait([&] { return !unread.empty(); }, deadline)) return std::nullopt;
  const Item item = unread.take();
  member.advance();
  return item;
}

// A wait that may never end says why.
template <class Condition>
bool await_votes(Member& member, Condition is_met, Instant deadline) {
  Hub& hub = member.hub();
  if (deadline == never && !hub.wait(is_met, after(hub.options().timeout)) &&
      !member.replica().lock().has_quorum()) {
    warn(
        fmt::format("member {} waits on the lock until it reaches a majority of the listed "
                    "members; see ReflectiveConfig::quorum",
                    member.id()));
  }
  return hub.wait(is_met, deadline);
}

std::vector<int> list_of(reflective::Members set) {
  std::vector<int> members;
  for (const int member : reflective::Each(set)) members.push_back(member);
  return members;
}

}  // namespace
}  // namespace detail

using detail::after;
using detail::fail;
using detail::Hub;
using detail::reflective::Replica;

ReflectiveMemory::ReflectiveMemory(const ReflectiveConfig& config) {
  detail::check_config(config);
  member_ = std::make_shared<detail::Member>(config);
  const Hub::Guard guard(member_->hub());
  const Replica& replica = member_->replica();
  member_->hub().sleep_until([&] { return replica.has_joined() || replica.obstacle(); },
                             after(config.options.timeout));
  if (replica.has_joined()) return;
  if (const auto& obstacle = replica.obstacle()) throw Error(obstacle->code(), obstacle->what());
  fail(Errc::timed_out, "member {} has not fetched the others' writes in time", config.id);
}

detail::Member& ReflectiveMemory::member() const {
  if (!member_) fail(Errc::invalid_argument, "this ReflectiveMemory was moved from");
  return *member_;
}

std::byte* ReflectiveMemory::data() const { return member().copy().data(); }

size_t ReflectiveMemory::size() const { return member().copy().size(); }

int ReflectiveMemory::id() const { return member().id(); }

void ReflectiveMemory::write(size_t offset, Bytes data, Timeout timeout) {
  detail::check_range(member(), "write", offset, data.size());
  // A long write from an overlapping part of the copy would otherwise read its own first pieces.
  const std::byte* const to = this->data() + offset;
  if (data.size() > max_record && data.data() < to && data.data() + data.size() > to) [[unlikely]] {
    return write(offset, std::vector(data.begin(), data.end()), timeout);
  }
  const Hub::Guard guard(member_->hub());
  detail::write_in_pieces(*member_, offset, data, Replica::Source::elsewhere, after(timeout));
}

void ReflectiveMemory::publish(Bytes range, Timeout timeout) {
  if (range.empty()) return;
  const size_t offset = as_address(range.data()) - as_address(data());
  detail::check_range(*member_, "publish", offset, range.size());
  const Hub::Guard guard(member_->hub());
  detail::write_in_pieces(*member_, offset, range, Replica::Source::the_copy, after(timeout));
}

void ReflectiveMemory::read(size_t offset, std::span<std::byte> to) const {
  detail::check_range(member(), "read", offset, to.size());
  const Hub::Guard guard(member_->hub());
  member_->replica().read(offset, to);
  member_->follow_up();
}

void ReflectiveMemory::notify(uint32_t value, Timeout timeout) {
  const Hub::Guard guard(member().hub());
  detail::notify_set(*member_, ~detail::reflective::bit(id()), value, after(timeout));
}

void ReflectiveMemory::notify(int member, uint32_t value, Timeout timeout) {
  if (member == id() || member < 0 || member >= member_->count()) {
    fail(Errc::invalid_argument, "member {} cannot notify {}: it is no other member's id", id(),
         member);
  }
  const Hub::Guard guard(member_->hub());
  detail::notify_set(*member_, detail::reflective::bit(member), value, after(timeout));
}

Notification ReflectiveMemory::wait_notification(Timeout timeout) {
  const Hub::Guard guard(member().hub());
  const auto taken =
      detail::take_unread(*member_, member_->replica().notifications(), after(timeout));
  if (!taken) fail(Errc::timed_out, "no notification has come in time");
  return *taken;
}

std::optional<Notification> ReflectiveMemory::try_notification() {
  const Hub::Guard guard(member().hub());
  return detail::take_unread(*member_, member_->replica().notifications(), Instant{});
}

int ReflectiveMemory::descriptor() {
  const Hub::Guard guard(member().hub());
  return member_->hub().descriptor();
}

ReflectiveEvent ReflectiveMemory::wait_event(Timeout timeout) {
  const Hub::Guard guard(member().hub());
  const auto taken = detail::take_unread(*member_, member_->replica().events(), after(timeout));
  if (!taken) fail(Errc::timed_out, "no event has come in time");
  return *taken;
}

std::optional<ReflectiveEvent> ReflectiveMemory::try_event() {
  const Hub::Guard guard(member().hub());
  return detail::take_unread(*member_, member_->replica().events(), Instant{});
}

int ReflectiveMemory::event_descriptor() {
  const Hub::Guard guard(member().hub());
  return member_->event_descriptor();
}

void ReflectiveMemory::flush(Timeout timeout) {
  const Hub::Guard guard(member().hub());
  if (!member_->flush(after(timeout))) {
    fail(Errc::timed_out, "some copy does not have this member's writes yet");
  }
}

std::vector<int> ReflectiveMemory::members() const {
  const Hub::Guard guard(member().hub());
  member_->follow_up();
  return detail::list_of(member_->replica().members());
}

std::vector<int> ReflectiveMemory::wait_for_members(size_t count, Timeout timeout) {
  if (std::cmp_greater(count, member().count())) {
    fail(Errc::invalid_argument, "only {} members are listed, not {}", member_->count(), count);
  }
  const Hub::Guard guard(member_->hub());
  const auto present = [&] { return std::popcount(member_->replica().members()); };
  if (!member_->hub().wait([&] { return std::cmp_greater_equal(present(), count); },
                           after(timeout))) {
    fail(Errc::timed_out, "only {} of {} members have come in time", present(), count);
  }
  return detail::list_of(member_->replica().members());
}

uint64_t ReflectiveMemory::rejoins() const {
  const Hub::Guard guard(member().hub());
  return member_->replica().rejoins();
}

ReflectiveLock ReflectiveMemory::lock(Timeout timeout) {
  const Instant deadline = after(timeout);
  Hub& hub = member().hub();
  const Hub::Guard guard(hub);
  detail::reflective::Lock& lock = member_->replica().lock();
  if (hub.wait([&] { return !member_->is_lock_claimed && lock.is_idle(); }, deadline)) {
    member_->is_lock_claimed = true;
    do {
      lock.request();
      member_->advance();
      // It may be granted and lost again before this thread runs.
      detail::await_votes(
          *member_, [&] { return lock.is_granted() || lock.was_replaced(); }, deadline);
      if (lock.is_granted()) {
        ReflectiveLock held;
        held.member_ = member_;
        held.lost_holder_ = lock.lost_holder();
        return held;
      }
      lock.release();
    } while (lock.was_replaced());
    member_->is_lock_claimed = false;
    member_->advance();
    hub.wake_waiters();
  }
  fail(Errc::timed_out, "member {} did not get the lock in time{}", id(),
       lock.has_quorum() ? "" : ": it does not reach a majority of the listed members");
}

ReflectiveLock& ReflectiveLock::operator=(ReflectiveLock&& other) noexcept {
  ReflectiveLock taken(std::move(other));
  member_.swap(taken.member_);
  lost_holder_ = taken.lost_holder_;
  return *this;
}

ReflectiveLock::~ReflectiveLock() {
  try {
    if (member_) unlock(member_->hub().options().timeout);
  } catch (const std::exception&) {  // Only unlock() can report it.
  }
}

void ReflectiveLock::unlock(Timeout timeout) {
  const auto member = std::exchange(member_, nullptr);
  if (!member) fail(Errc::invalid_argument, "the lock is not held");
  const Instant deadline = after(timeout);
  const Hub::Guard guard(member->hub());
  detail::reflective::Lock& lock = member->replica().lock();
  lock.release();
  member->advance();
  const bool is_decided = detail::await_votes(
      *member, [&] { return lock.is_settled(); }, deadline);
  member->is_lock_claimed = false;
  member->hub().wake_waiters();
  if (lock.was_replaced()) detail::fail_for_lost_lock(*member);
  if (!is_decided || !member->flush(deadline)) {
    fail(Errc::timed_out, "member {} has let the lock go, but {}", member->id(),
         is_decided ? "some copy does not have its writes yet"
                    : "it is not known yet whether its writes under it stand");
  }
}

}  // namespace farwire
