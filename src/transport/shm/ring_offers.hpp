#pragma once

#include <optional>

#include "transport/shm/link.hpp"

namespace farwire::shm {

// Follows the work that a QP has put in the ring by choice, and tells when the peer has left it
// there for too long. Calls come with the QP's lock held.
class RingOffers {
 public:
  RingOffers(const core::QueuePair& qp, Link& link);

  bool prefers_ring(bool is_behind) {
    if (unread_end_ && is_still_unread()) [[unlikely]] {
      return false;
    }
    return choice_.prefers_ring(link_.peer_attention(), is_behind);
  }
  // For good.
  void stop() { choice_ = RingChoice(Polling::off, 0); }
  // Around a call that could have gone by ring. A stream of them wakes the peer's thread.
  void begin_call();
  void end_call() { choice_.end_call(); }
  void note_message() { choice_.note_message(); }
  // Something now waits for this side to look, as the reply to a Read does.
  void note_wait() { has_waited_ = is_watching(); }
  // Spins on a full ring. False if the peer has made no room in time.
  bool await_room();

  // While revocable messages are waiting, review() is to be called at each time that it or
  // begin_watch() has given.
  bool is_watching() const { return due_ != never; }
  Instant begin_watch();
  struct Review {
    bool is_neglected;
    Instant next;
  };
  Review review(Instant now);
  void end_watch(Instant now);
  void note_taken_back(Instant now, uint32_t messages) {
    note_neglect(now, now - last_progress_, messages);
  }

 private:
  bool is_still_unread();
  void note_neglect(Instant now, Duration lost, uint32_t messages);
  void note_lateness(Instant now);

  Link& link_;
  RingChoice choice_;
  std::optional<uint32_t> unread_end_;  // Nothing is offered until the peer has read that far.
  uint32_t consumed_ = 0;
  bool has_waited_ = false;  // Since the last review.
  Instant last_progress_{};
  Instant due_ = never;
};

}  // namespace farwire::shm
