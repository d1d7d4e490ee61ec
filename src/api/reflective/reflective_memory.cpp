#include <algorithm>

#include "api/reflective/replica.hpp"
#include "farwire/reflective.hpp"

namespace farwire {
namespace detail {
namespace {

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

}  // namespace
}  // namespace detail

using detail::Hub;
using detail::Replica;

ReflectiveMemory::ReflectiveMemory(const ReflectiveConfig& config) {
  detail::check_config(config);
  replica_ = std::make_shared<Replica>(config);
  const Hub::Guard guard(replica_->hub());
  replica_->await_first_join(detail::after(config.options.timeout));
}

Replica& ReflectiveMemory::replica() const {
  if (!replica_) detail::fail(Errc::invalid_argument, "this ReflectiveMemory was moved from");
  return *replica_;
}

std::byte* ReflectiveMemory::data() const { return replica().copy().data(); }

size_t ReflectiveMemory::size() const { return replica().copy().size(); }

int ReflectiveMemory::id() const { return replica().id(); }

void ReflectiveMemory::write(size_t offset, Bytes data) {
  const Hub::Guard guard(replica().hub());
  replica_->write(offset, data, Replica::Source::elsewhere);
}

void ReflectiveMemory::publish(Bytes range) {
  if (range.empty()) return;
  const size_t offset =
      reinterpret_cast<uintptr_t>(range.data()) - reinterpret_cast<uintptr_t>(data());
  const Hub::Guard guard(replica_->hub());
  replica_->write(offset, range, Replica::Source::the_copy);
}

void ReflectiveMemory::read(size_t offset, std::span<std::byte> to) const {
  replica().read(offset, to);
}

void ReflectiveMemory::notify(uint32_t value) {
  const Hub::Guard guard(replica().hub());
  replica_->notify(detail::Journal::everyone, value);
}

void ReflectiveMemory::notify(int member, uint32_t value) {
  if (member < 0 || member >= replica().count() || member == id()) {
    detail::fail(Errc::invalid_argument, "member {} cannot notify {}: it is no other member's id",
                 id(), member);
  }
  const Hub::Guard guard(replica_->hub());
  replica_->notify(member, value);
}

Notification ReflectiveMemory::wait_notification(Timeout timeout) {
  const Hub::Guard guard(replica().hub());
  const auto notification = replica_->take_notification(detail::after(timeout));
  if (!notification) detail::fail(Errc::timed_out, "no notification has come in time");
  return *notification;
}

std::optional<Notification> ReflectiveMemory::try_notification() {
  const Hub::Guard guard(replica().hub());
  return replica_->take_notification(Instant{});
}

int ReflectiveMemory::descriptor() {
  const Hub::Guard guard(replica().hub());
  return replica_->hub().descriptor();
}

void ReflectiveMemory::flush(Timeout timeout) {
  const Hub::Guard guard(replica().hub());
  if (!replica_->flush(detail::after(timeout))) {
    detail::fail(Errc::timed_out, "some copy does not have this member's writes yet");
  }
}

ReflectiveLock ReflectiveMemory::lock(Timeout timeout) {
  ReflectiveLock held;
  const Hub::Guard guard(replica().hub());
  held.lost_holder_ = replica_->lock(detail::after(timeout));
  held.replica_ = replica_;
  return held;
}

std::vector<int> ReflectiveMemory::members() const {
  const Hub::Guard guard(replica().hub());
  std::vector<int> present;
  for (const int member : detail::Each(replica_->members())) present.push_back(member);
  return present;
}

uint64_t ReflectiveMemory::rejoins() const {
  const Hub::Guard guard(replica().hub());
  return replica_->rejoins();
}

ReflectiveLock& ReflectiveLock::operator=(ReflectiveLock&& other) noexcept {
  ReflectiveLock taken(std::move(other));
  replica_.swap(taken.replica_);
  lost_holder_ = taken.lost_holder_;
  return *this;
}

ReflectiveLock::~ReflectiveLock() {
  try {
    if (replica_) unlock();
  } catch (const std::exception&) {  // Only unlock() can report it.
  }
}

void ReflectiveLock::unlock() {
  const auto replica = std::exchange(replica_, nullptr);
  if (!replica) detail::fail(Errc::invalid_argument, "the lock is not held");
  const Hub::Guard guard(replica->hub());
  replica->unlock();
}

}  // namespace farwire
