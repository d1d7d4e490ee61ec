#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

#include "host/core_shortage.hpp"
#include "worker/poll_policy.hpp"

// The part of the poll policy that decides when a process on this host leaves work to its peer.
// That pays if the peer takes it up at once, and loses time if not.
namespace farwire {

using Shortage = bool (*)(Instant now);

// What a guess has gained, less what it has lost. A debt rules the guess out for a while, and for
// longer each time, so a guess that keeps failing costs under 1% of the time.
class Balance {
 public:
  explicit Balance(Shortage are_cores_short = host::are_cores_short)
      : are_cores_short_(are_cores_short) {}

  bool is_suspended() { return suspended_until_ != Instant{} && is_still_suspended(); }
  bool is_suspended(Instant now) const { return now < suspended_until_; }

  // Suspends the guess where cores are short: the peer may seem to be polling, and have none.
  bool gives_way(Instant now);
  void gain(Duration time) {
    credit_ = std::min(credit_ + time, most_credit);
    if (credit_ == most_credit) penalty_ = least_penalty;
  }
  void lose(Instant now, Duration time);
  // Pays for a wake-up in advance. False if the one before has not paid for itself.
  bool stake_a_wakeup(Instant now);

 private:
  // Enough for a stream to outlast a time slice of another program's.
  static constexpr Duration most_credit = 4ms;
  static constexpr int least_penalty = 4;
  static constexpr int most_penalty = 256;

  bool is_still_suspended();

  Shortage are_cores_short_;
  Duration credit_{};
  Instant suspended_until_{};
  int penalty_ = least_penalty;  // How many times its own length the next debt suspends.
};

// Decides for one QP whether a short Write or Read goes by ring in place of a cross-memory call.
class RingChoice {
 public:
  // A wait that is noticed later than this has cost that time too.
  static constexpr Duration tolerated_lateness = 200us;

  RingChoice(Polling polling, uint64_t seed, Shortage shortage = host::are_cores_short)
      : polling_(polling), balance_(shortage), random_(static_cast<uint32_t>(seed)) {}

  // `is_behind` says that earlier requests are still in the ring.
  bool prefers_ring(Attention peer, bool is_behind) {
    if (polling_ != Polling::adaptive) [[unlikely]] {
      return polling_ == Polling::ring || (polling_ == Polling::random && random_() % 4 != 0);
    }
    return (peer != Attention::asleep || is_behind) && !balance_.is_suspended() &&
           (is_behind || !balance_.gives_way(Clock::now()));
  }
  // How long the peer may leave the ring untouched.
  Duration patience(Attention peer);

  // Around each call. The first says whether the peer's thread should be woken for those to come.
  bool begin_call();
  void end_call();
  void note_message() {
    balance_.gain(gain_of_a_message);
    ++prompt_answers_;
  }
  void note_loss(Instant now, Duration lost, uint32_t messages) {
    prompt_answers_ = 0;
    balance_.lose(now, lost + messages * gain_of_a_message);
  }

 private:
  static constexpr Duration gain_of_a_message = 1us;

  Polling polling_;
  bool is_timing_ = false;
  uint32_t prompt_answers_ = 0;
  Balance balance_;
  Instant stream_start_{};
  Instant last_call_{};
  std::minstd_rand random_;
};

// Decides for one link whether the peer is asked to make half of a long copy.
class SplitChoice {
 public:
  // Below this, the extra call for the last bytes would eat the gain.
  static constexpr size_t least_size = size_t{64} << 10;

  SplitChoice(Polling polling, uint64_t seed, Shortage shortage = host::are_cores_short)
      : polling_(polling), balance_(shortage), random_(static_cast<uint32_t>(seed)) {}

  bool prefers_split(Attention peer, size_t size, Instant now);
  // Whether a peer is of use that runs where the copy does. Only a test wants that.
  bool wants_any_core() const { return polling_ != Polling::adaptive; }
  // How long to wait for the peer's half, after our own has taken `half`.
  Duration patience(Duration half);

  // After a copy that was not split.
  void note_end(Instant now) { last_copy_ = now; }
  // `half` is what our own half took, and `rest` the time from there to the end.
  void note_outcome(Instant now, Duration half, Duration rest, bool was_helped);

 private:
  Polling polling_;
  Balance balance_;
  Instant stream_start_{};
  Instant last_copy_{};
  std::minstd_rand random_;
};

}  // namespace farwire
