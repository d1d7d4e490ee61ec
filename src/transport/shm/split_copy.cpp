#include "transport/shm/split_copy.hpp"

#include <sched.h>

#include "transport/shm/link.hpp"

namespace farwire::shm {
namespace {

using Direction = PeerMemory::Direction;
using Moved = PeerMemory::Moved;
using Stage = LinkEnd::Offer::Stage;

// The helper's lane is marked with a number that no QP has.
constexpr uint32_t helper_of(uint32_t serial) { return serial | 1U << 31; }

}  // namespace

Moved SplitCopy::move(memory::Lane& lane, Direction direction, const View& view, uint64_t address,
                      std::byte* local, size_t size) {
  PeerMemory& peer = link_.peer();
  if (size >= SplitChoice::least_size && view.memory == nullptr && peer.copies() &&
      link_.their_end().copies && !peer.is_this_process() &&
      !is_in_use_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
    const Moved moved = split(lane, direction, address, local, size);
    is_in_use_.store(false, std::memory_order_release);
    return moved;
  }
  return direction == Direction::to_peer ? peer.write(lane, view, address, local, size)
                                         : peer.read(lane, view, address, local, size);
}

[[gnu::noinline]] Moved SplitCopy::split(memory::Lane& lane, Direction direction, uint64_t address,
                                         std::byte* local, size_t size) {
  const auto copy = [&](size_t from, size_t to) {
    return link_.peer().copy(lane, direction, address + from, local + from, to - from);
  };
  if (!choice_.prefers_split(link_.peer_attention(), size, Clock::now())) {
    const Moved moved = copy(0, size);
    choice_.note_end(Clock::now());
    return moved;
  }

  // The two cores then share no line of the destination, and no page.
  const uint64_t destination = direction == Direction::to_peer ? address : as_address(local);
  const size_t middle = size / 2 - (destination + size / 2) % 4096;
  const size_t end = size - closing_bytes(destination, size);
  LinkEnd& ours = link_.our_end();
  const HalfCopy half{.helpers_address = address + middle,
                      .offerers_address = as_address(local + middle),
                      .length = static_cast<uint32_t>(end - middle),
                      .serial = ++serial_,
                      .busy_core = choice_.wants_any_core() ? -1 : sched_getcpu(),
                      .lane = static_cast<uint8_t>(&lane - ours.lanes.data()),
                      .is_to_helper = direction == Direction::to_peer};
  ours.offer.store({half.serial, Stage::open});
  link_.try_push({.kind = Kind::half_copy}, sizeof half, [&](std::byte* body) {
    store(body, half);
    return true;
  });

  const Instant start = Clock::now();
  const Moved first = copy(0, middle);
  const Instant halfway = Clock::now();
  const bool is_helped = settle(half.serial, halfway + choice_.patience(halfway - start));
  const Moved rest = first == Moved::yes ? copy(is_helped ? end : middle, size) : first;
  const Instant now = Clock::now();
  choice_.note_outcome(now, halfway - start, now - halfway,
                       ours.offer.load().stage != Stage::withdrawn);
  return rest;
}

// Says whether the helper has copied its half. Either way it touches nothing more.
bool SplitCopy::settle(uint32_t serial, Instant deadline) {
  std::atomic<LinkEnd::Offer>& offer = link_.our_end().offer;
  LinkEnd::Offer seen{serial, Stage::open};
  if (offer.compare_exchange_strong(seen, {serial, Stage::withdrawn})) return false;
  while (offer.load().stage == Stage::claimed) {
    if (Clock::now() < deadline) {
      relax();
      continue;
    }
    if (!link_.cancel_calls(LaneHold::of_qp(helper_of(serial)))) break;
    sched_yield();
  }
  return offer.load().stage == Stage::done;
}

bool SplitCopy::help(const HalfCopy& half, const core::KeyView& keys) {
  if (half.busy_core == sched_getcpu()) return false;
  const memory::AccessGuard guard;
  // Before the claim, so that there is a lane to cancel from then on.
  const LaneHold hold = link_.hold_lane(helper_of(half.serial), 0);
  std::atomic<LinkEnd::Offer>& offer = link_.their_offer();
  LinkEnd::Offer seen{half.serial, Stage::open};
  if (!offer.compare_exchange_strong(seen, {half.serial, Stage::claimed})) return true;

  const bool is_done =
      may_touch(half, keys) && !link_.peer_has_died() &&
      link_.peer().copy(hold.lane(), half.is_to_helper ? Direction::from_peer : Direction::to_peer,
                        half.offerers_address, as_pointer(half.helpers_address),
                        half.length) == Moved::yes;
  hold.lane().clear_cancellation();
  seen = {half.serial, Stage::claimed};
  offer.compare_exchange_strong(seen, {half.serial, is_done ? Stage::done : Stage::failed});
  return is_done;
}

// A verb that stops a QP or revokes a key cancels the other end's lane under the worker's lock,
// which we hold. A change of mappings marks the region, and then waits for our guard.
bool SplitCopy::may_touch(const HalfCopy& half, const core::KeyView& keys) const {
  memory::Lane& lane = link_.their_lane(half.lane);
  const core::RegionRecord* region = keys.look_up(LaneHold::key_in(lane.mark.load()));
  return region != nullptr && !lane.is_cancelled() &&
         keys.find(region->key.load(), region->domain,
                   region->iova + (half.helpers_address - region->address), half.length,
                   half.is_to_helper ? core::Right::remote_write : core::Right::local_read,
                   core::Mover::kernel) != nullptr;
}

}  // namespace farwire::shm
