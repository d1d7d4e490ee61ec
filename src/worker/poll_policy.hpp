#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "settings/settings.hpp"
#include "util/time.hpp"

namespace farwire {

// How soon this process will notice work that is left for it in memory.
enum class Attention : uint8_t {
  asleep,  // Not until a descriptor wakes the worker's thread.
  dozing,  // At once while the program keeps polling, and within a tick or two if it stops.
  awake,   // The worker's thread is at work and will look again before it rests.
};

// Every guess about what a program or its peer will do next. They may change speed only, so
// --poll-policy off turns them all off: a worker then sleeps between all arrivals, whoever polls.
class PollPolicy {
 public:
  // With this many polls in a tick, the program does the work sooner than a wake-up could, and the
  // worker's thread dozes.
  static constexpr uint32_t busy_polls = 32;
  // One poll that has worked for this long counts as that many.
  static constexpr Duration bulk_time = 20us;
  // Wake-ups can come so close together that a polling program has made no poll between them.
  static constexpr Duration pause_in_polling = 200us;
  // A tick takes some 20 us from a polling core, so they grow rarer while the polling lasts.
  static constexpr Duration first_tick = 1ms;
  static constexpr Duration tick_after(Duration tick) {
    return std::min<Duration>(tick + 1ms, 8ms);
  }
  // About what it takes from the two cores together.
  static constexpr Duration cost_of_a_wakeup = 50us;
  // A thread that takes each message of a stream as it comes makes the sender wait for each line.
  static constexpr Duration shortest_round_of_a_stream = 1500ns;
  // A peer that polls answers within a few microseconds, or has stopped polling. But if it has
  // answered for long, it is more likely to have met an interrupt.
  static constexpr Duration patience_with_a_poller(uint32_t prompt_answers) {
    return std::min<Duration>(4us + prompt_answers * 100ns, cost_of_a_wakeup);
  }
  // Reading the clock doubles the time of an empty poll.
  static constexpr uint32_t polls_between_timer_checks = 4;

  explicit PollPolicy(Polling polling) : is_on_(polling != Polling::off) {}

  // Whether threads doze, and locks spin and are biased.
  bool is_on() const { return is_on_; }
  // After work that its sender could have done itself, more is likely to follow.
  Duration linger() const { return is_on_ ? cost_of_a_wakeup : 0us; }
  // Each look at a receiver's credits takes their line from it, while it is posting more.
  Duration pause_for_credits() const { return is_on_ ? 3us : 0us; }
  // Asking whose a slot is would cost each datagram a system call.
  Duration trust_in_a_slots_user() const { return is_on_ ? 100ms : 0ms; }
  // Some programs tell their peer to connect and only then listen, which an adapter's slow CM
  // hides.
  Duration patience_for_a_listener() const { return is_on_ ? 100ms : 0ms; }
  // Programs such as libfabric's poll their CQ, then look for events, and answer DISCONNECTED by
  // destroying the QP with any completion that came in between. An adapter's CM is slow enough to
  // hide that, so the event waits this long for those completions to be polled.
  Duration longest_disconnect_delay() const { return is_on_ ? 200ms : 0ms; }

 private:
  bool is_on_;
};

// Decides who watches a transport's sockets: a program that polls its CQ, or the worker's thread.
// A wake-up for each arrival would ruin a polling program's latency. No wake-up would ruin that of
// one which polls and then spins on its memory. Calls come with the worker's lock held.
class SocketPolling {
 public:
  // Some milliseconds. Each look at a socket is a system call, which would slow shared memory.
  static constexpr uint32_t polls_after_traffic = 20'000;
  // A program that has left one-sided requests to the worker's thread is expected to go on so.
  static constexpr Duration passive_spell = 200ms;
  // But after this many empty looks in a row it is waiting for something, and will take that
  // itself.
  static constexpr uint32_t polls_of_a_spin = 4;

  // A program that has contested the thread's work is not passive, whatever that work was.
  void announce(Attention attention, bool is_contested = false);
  Attention attention() const { return attention_; }

  // Something was sent or has arrived.
  void note_traffic() { polls_left_ = polls_after_traffic; }
  // A request that leaves no completion. It counts only if the worker's thread served it.
  void note_one_sided(Instant now);
  // After some arrivals, which count as traffic.
  void end_of_batch(Instant now);
  void note_empty_poll();

  // Whether a poll should spend a system call.
  bool is_looking() const { return polls_left_ != 0; }
  // The same, to be asked once in each Source::poll(). It also spares the worker's thread its looks
  // at sockets that a Watcher reads for it.
  bool begin_poll();
  // Whether arrivals should wake the worker's thread. Empty means that it may stay as it is.
  std::optional<bool> wakes() const;
  bool is_passive() const { return passive_until_ != Instant{}; }

 private:
  Attention attention_ = Attention::awake;
  uint32_t polls_left_ = 0;  // Before idle sockets are left to the worker's thread.
  Instant passive_until_{};
  bool woke_watching_ = true;  // What wakes() said when the thread last stopped resting.
  bool is_threads_last_poll_ = false;
};

}  // namespace farwire
