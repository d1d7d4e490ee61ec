#include "worker/poll_policy.hpp"

#include <utility>

namespace farwire {

void SocketPolling::announce(Attention attention, bool is_contested) {
  if (is_contested) passive_until_ = {};
  woke_watching_ = wakes().value_or(woke_watching_);
  is_threads_last_poll_ = attention == Attention::asleep;
  attention_ = attention;
}

bool SocketPolling::begin_poll() {
  const bool is_left_to_watcher = std::exchange(is_threads_last_poll_, false) ||
                                  (attention_ == Attention::awake && woke_watching_);
  return is_looking() && !is_left_to_watcher;
}

void SocketPolling::note_one_sided(Instant now) {
  if (attention_ == Attention::awake) passive_until_ = now + passive_spell;
}

void SocketPolling::end_of_batch(Instant now) {
  if (now >= passive_until_) passive_until_ = {};
  note_traffic();
}

void SocketPolling::note_empty_poll() {
  // The worker's thread's own looks say nothing of the program.
  if (attention_ == Attention::dozing && polls_left_ != 0) --polls_left_;
}

std::optional<bool> SocketPolling::wakes() const {
  if (attention_ == Attention::awake) return std::nullopt;
  const bool is_spinning = polls_left_ <= polls_after_traffic - polls_of_a_spin;
  return attention_ == Attention::asleep || !is_looking() || (is_passive() && !is_spinning);
}

}  // namespace farwire
