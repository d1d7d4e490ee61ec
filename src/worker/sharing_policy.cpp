#include "worker/sharing_policy.hpp"

#include <utility>

namespace farwire {
namespace {

// A stream gets a wake-up once it has lasted as long as that takes, since it may last as long
// again.
constexpr Duration cost_of_a_wakeup = PollPolicy::cost_of_a_wakeup;

Duration random_patience(std::minstd_rand& random) { return 1ns * (1 << random() % 19); }

}  // namespace

bool Balance::is_still_suspended() {
  if (Clock::now() < suspended_until_) return true;
  suspended_until_ = {};
  return false;
}

bool Balance::gives_way(Instant now) {
  if (!are_cores_short_(now)) return false;
  suspended_until_ = now + 10ms;
  return true;
}

void Balance::lose(Instant now, Duration time) {
  credit_ -= time;
  if (credit_ >= Duration{}) return;
  const Duration pause = std::min<Duration>(-std::exchange(credit_, {}) * penalty_, 2s);
  suspended_until_ = std::max(suspended_until_, now + pause);
  penalty_ = std::min(4 * penalty_, most_penalty);
}

bool Balance::stake_a_wakeup(Instant now) {
  if (credit_ < Duration{}) {
    lose(now, {});
    return false;
  }
  credit_ -= cost_of_a_wakeup;
  return true;
}

Duration RingChoice::patience(Attention peer) {
  if (polling_ == Polling::random) return random_patience(random_);
  if (polling_ == Polling::ring) return 20ms;
  // A thread that is not polling may still be waking up.
  return peer == Attention::dozing ? PollPolicy::patience_with_a_poller(prompt_answers_) : 200us;
}

// A program that waits for its peer between two calls leaves a longer gap than a stream does.
bool RingChoice::begin_call() {
  constexpr Duration gap_in_a_stream = 500ns;
  is_timing_ = polling_ == Polling::adaptive && !balance_.is_suspended();
  if (!is_timing_) return false;
  const Instant now = Clock::now();
  if (now - last_call_ > gap_in_a_stream) stream_start_ = now;
  if (now - stream_start_ < cost_of_a_wakeup) return false;
  stream_start_ = now;
  return !balance_.gives_way(now) && balance_.stake_a_wakeup(now);
}

void RingChoice::end_call() {
  if (is_timing_) last_call_ = Clock::now();
}

bool SplitChoice::prefers_split(Attention peer, size_t size, Instant now) {
  constexpr Duration gap_in_a_stream = 10us;
  constexpr size_t outlasts_a_wakeup = size_t{1} << 20;
  if (polling_ != Polling::adaptive) {
    return polling_ == Polling::ring || (polling_ == Polling::random && random_() % 4 != 0);
  }
  if (balance_.is_suspended() || balance_.gives_way(now)) return false;
  if (now - last_copy_ > gap_in_a_stream) stream_start_ = now;
  if (peer != Attention::asleep) return true;
  const bool is_worth_it = size >= outlasts_a_wakeup || now - stream_start_ >= cost_of_a_wakeup;
  return is_worth_it && balance_.stake_a_wakeup(now);
}

Duration SplitChoice::patience(Duration half) {
  return polling_ == Polling::random ? random_patience(random_) : 4 * half + 100us;
}

void SplitChoice::note_outcome(Instant now, Duration half, Duration rest, bool was_helped) {
  constexpr Duration cost_of_an_offer = 2us;
  note_end(now);
  if (was_helped && rest < half) {
    balance_.gain(half - rest);
  } else {
    balance_.lose(now, was_helped ? rest - half : cost_of_an_offer);
  }
}

}  // namespace farwire
