#include "transport/shm/ring_offers.hpp"

#include "core/qp/queue_pair.hpp"
#include "util/sequence.hpp"

namespace farwire::shm {
namespace {

// The peer gives room back only after several messages.
constexpr Duration time_to_read_a_round = 16us;
// A peer that says that it is copying for longer than this has been stopped in the middle.
constexpr Duration time_of_a_long_copy = 500us;

}  // namespace

RingOffers::RingOffers(const core::QueuePair& qp, Link& link)
    : link_(link),
      choice_(qp.device().settings().polling,
              qp.device().settings().seed * 1'000'003 + static_cast<uint64_t>(qp.serial())) {}

bool RingOffers::is_still_unread() {
  if (is_before(link_.consumed(), *unread_end_)) return true;
  unread_end_.reset();
  return false;
}

void RingOffers::note_neglect(Instant now, Duration lost, uint32_t messages) {
  choice_.note_loss(now, lost, messages);
  unread_end_ = link_.published();
}

void RingOffers::begin_call() {
  if (unread_end_ || !choice_.begin_call()) return;
  const uint32_t consumed = link_.consumed();
  if (link_.try_push({.kind = Kind::attend}, 0, [](std::byte* /*body*/) { return true; }))
    unread_end_ = consumed + 1;
}

bool RingOffers::await_room() {
  const uint32_t before = link_.consumed();
  // An empty ring refuses requests while a reply waits, which no spinning here would send.
  if (unread_end_ || before == link_.published()) return false;
  const Instant start = Clock::now();
  const Duration patience = choice_.patience(link_.peer_attention()) + time_to_read_a_round;
  for (Instant now = start; now - start <= patience; now = Clock::now()) {
    if (link_.consumed() != before) {
      // No review can run during this post, so it does not count as late.
      if (is_watching()) due_ = now + patience;
      return true;
    }
    relax();
  }
  note_neglect(start + patience, patience, RingStorage::line_count * cache_line / ring_piece);
  return false;
}

Instant RingOffers::begin_watch() {
  consumed_ = link_.consumed();
  last_progress_ = Clock::now();
  return due_ = last_progress_ + choice_.patience(link_.peer_attention());
}

// Timers are prompt only while the program polls. If it does not, it is better off with calls.
void RingOffers::note_lateness(Instant now) {
  if (std::exchange(has_waited_, false) && now - due_ > RingChoice::tolerated_lateness)
    choice_.note_loss(now, now - due_, 0);
}

RingOffers::Review RingOffers::review(Instant now) {
  const uint32_t consumed = link_.consumed();
  if (std::exchange(consumed_, consumed) != consumed) {
    note_lateness(now);
    last_progress_ = now;
  }
  const Duration patience = choice_.patience(link_.peer_attention()) +
                            (link_.is_peer_copying() ? time_of_a_long_copy : 0us);
  const Duration waited = now - last_progress_;
  // What cannot be taken back may wait for a stopped peer, so the looks grow rarer.
  due_ = now + (waited < patience ? patience - waited : std::clamp<Duration>(waited, 1us, 20ms));
  return {waited >= patience, due_};
}

void RingOffers::end_watch(Instant now) {
  note_lateness(now);
  due_ = never;
}

}  // namespace farwire::shm
