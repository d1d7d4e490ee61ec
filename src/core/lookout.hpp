#pragma once

#include <cstdint>
#include <optional>

#include "base/time.hpp"
#include "core/progress.hpp"

namespace farwire::core {

// Decides who watches a transport's sockets: a program that polls its CQ, or the progress thread.
// A wake-up for each arrival would ruin a polling program's latency. No wake-up would ruin that of
// one which polls and then spins on its memory. Calls come with the engine lock held.
class Lookout {
 public:
  // Some milliseconds. Each look at a socket is a system call, which would slow shared memory.
  static constexpr uint32_t polls_after_traffic = 20'000;
  // A program that has left one-sided requests to the progress thread is expected to go on so.
  static constexpr Duration passive_spell = 200ms;
  // But after this many empty looks in a row it is waiting for something, and will take that
  // itself.
  static constexpr uint32_t polls_of_a_spin = 4;

  void announce(Attention attention);
  Attention attention() const { return attention_; }

  // Something was sent or has arrived.
  void note_traffic() { polls_left_ = polls_after_traffic; }
  // A request that leaves no completion. It counts only if the progress thread served it.
  void note_one_sided(Instant now);
  // After some arrivals, which count as traffic.
  void end_of_batch(Instant now);
  void note_empty_poll();

  // Whether a poll should spend a system call.
  bool is_looking() const { return polls_left_ != 0; }
  // The same, to be asked once in each Source::poll(). It also spares the progress thread its looks
  // at sockets that a Watcher reads for it.
  bool begin_poll();
  // Whether arrivals should wake the progress thread. Empty means that it may stay as it is.
  std::optional<bool> wakes() const;
  bool is_passive() const { return passive_until_ != Instant{}; }

 private:
  Attention attention_ = Attention::awake;
  uint32_t polls_left_ = 0;  // Before idle sockets are left to the progress thread.
  Instant passive_until_{};
  bool woke_watching_ = true;  // What wakes() said when the thread last stopped resting.
  bool is_threads_last_poll_ = false;
};

}  // namespace farwire::core
