#pragma once

#include <memory>
#include <vector>

#include "api/hub/handlers.hpp"
#include "api/hub/seats.hpp"

namespace farwire::detail {

// What lies behind one connection, group or reflective memory: its links, their CQs, and the one
// lock that guards them. A waiting thread polls the CQs itself. The library's thread does so when
// a peer asks for attention or a waiter has gone to sleep.
class Hub : public std::enable_shared_from_this<Hub> {
 public:
  // Called with the lock held, by any thread. It must not wait.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_open(Link& /*link*/) {}
    // Also after an attempt to connect has failed.
    virtual void on_end(Link& /*link*/) {}
    virtual void on_control(Link& /*link*/, const Message& /*message*/) {}
    // After completions, and in each turn of the library's thread.
    virtual void on_progress() {}
    // In each turn of the library's thread. Returns when it wants the next.
    virtual Instant on_turn(Instant /*now*/) { return never; }
  };

  // Holds the lock for a call of the program.
  class Guard {
   public:
    explicit Guard(Hub& hub) : hub_(hub) {
      if (hub.is_inherited()) [[unlikely]] {
        fail(Errc::invalid_argument, "a child of fork() cannot use its parent's connections");
      }
      hub.lock_.lock();
    }
    ~Guard() { hub_.unlock(); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    Hub& hub_;
  };

  // Lets go of the lock while the program's own code runs.
  class Pause {
   public:
    explicit Pause(Hub& hub) : hub_(hub) { hub.unlock(); }
    ~Pause() { hub_.lock_.lock(); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Hub& hub_;
  };

  // `most_links` sizes the CQs.
  static std::shared_ptr<Hub> create(const Options& options, size_t most_links);
  Hub(const Options& options, size_t most_links);
  ~Hub();
  // Without the lock. Ends all links at once; nothing is observed or handled after it.
  void shut_down();
  // The same, after it has tried to close each link in good order.
  void close_all(Timeout timeout) noexcept;

  const Options& options() const { return options_; }
  bool is_inherited() const { return ancestry_.is_inherited(); }

  // All that follows needs the lock.

  bool is_shut_down() const { return is_shut_down_; }
  void set_observer(Observer* observer) { observer_ = observer != nullptr ? observer : &nobody_; }
  Observer& observer() const { return *observer_; }
  bool is_observed() const { return observer_ != &nobody_; }
  // It lasts as long as the hub.
  Link& add_link(int peer);
  const std::vector<std::unique_ptr<Link>>& links() const { return links_; }

  // Polls once, and says whether anything had happened.
  bool progress();
  // False if the deadline came first. It lets go of the lock meanwhile.
  template <class Condition>
  bool wait(Condition is_met, Instant deadline = never, Serving serving = Serving::no) {
    return wait_as({deadline}, is_met, serving);
  }
  // The same without polling, for what only the library's thread can bring about.
  template <class Condition>
  bool sleep_until(Condition is_met, Instant deadline = never) {
    while (!is_met() && Clock::now() < deadline) sleep(deadline);
    return is_met();
  }
  // False if `is_hopeless` came true first. Throws if the deadline did.
  bool await_word(const Awaited& awaited, Instant deadline,
                  const std::function<bool()>& is_hopeless);
  // For calls that a program may make without a pause, and that never wait.
  void give_way() {
    if (lock_.is_wanted()) [[unlikely]] {
      step_aside();
    }
  }
  // Some condition may have changed other than by a completion.
  void wake_waiters() {
    if (sleepers_ != 0) wake_sleepers();
  }
  // Work is left that the program will not wait for.
  void leave_unfinished();
  void ask_for_turn(Instant due) const { Service::get().schedule(token_, due); }

  int descriptor();
  // The descriptor is readable while the sum is not 0.
  void count_waiting(int change) { waiting_ += change; }

  // The library's thread then answers at once, even just after the program has been polling.
  void never_doze() { may_doze_ = false; }

  Handlers& handlers() { return handlers_; }
  Seats& seats() { return seats_; }
  void note_failing() { has_failing_ = true; }

 private:
  struct Waiting {
    Instant deadline;
    bool only_naps = false;
    Instant idle_since{};
    uint32_t polls = 0;
  };

  template <class Condition>
  bool wait_as(Waiting waiting, Condition is_met, Serving serving) {
    while (!is_met()) {
      if (serving == Serving::yes && handlers_.run() != 0) {
        if (waiting.deadline != never && Clock::now() >= waiting.deadline) return is_met();
      } else if (!wait_a_little(waiting)) {
        return is_met();
      }
    }
    return true;
  }
  void unlock() {
    if (flag_) [[unlikely]] {
      flag_->set(waiting_ != 0);
    }
    lock_.unlock();
  }
  void step_aside();
  void bury_failing_links();
  bool wait_a_little(Waiting& waiting);
  void sleep(Instant deadline);
  void wake_sleepers();
  void take_turn();

  SpinLock lock_;
  Ancestry ancestry_;
  Options options_;
  Service::Token token_ = 0;
  Observer nobody_;
  Observer* observer_ = &nobody_;
  std::vector<std::unique_ptr<Link>> links_;
  Seats seats_;
  Handlers handlers_{*this};
  bool may_doze_ = true;
  bool has_failing_ = false;
  bool is_unfinished_ = false;
  bool is_shut_down_ = false;

  uint32_t polls_ = 0;  // By the program, since the last turn of the library's thread.
  bool has_polled_since_tick_ = false;
  Instant next_tick_{};
  int sleepers_ = 0;
  std::atomic<uint32_t> wake_ups_{0};  // A futex.
  std::optional<Flag> flag_;
  int waiting_ = 0;
};

}  // namespace farwire::detail
