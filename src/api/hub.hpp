#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "api/device.hpp"
#include "farwire/connection.hpp"

namespace farwire::detail {

class Link;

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

  enum class Handlers { stay, run };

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
  bool wait(Condition is_met, Instant deadline = never, Handlers handlers = Handlers::stay) {
    for (Waiting waiting{deadline}; !is_met();) {
      if (handlers == Handlers::run && run_handlers() != 0) {
        if (deadline != never && Clock::now() >= deadline) return is_met();
      } else if (!wait_a_little(waiting)) {
        return is_met();
      }
    }
    return true;
  }
  // The same without polling, for what only the library's thread can bring about.
  template <class Condition>
  bool sleep_until(Condition is_met, Instant deadline = never) {
    while (!is_met() && Clock::now() < deadline) sleep(deadline);
    return is_met();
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

  void set_handler(HandlerId id, Handler handler);
  void queue_request(Link& link, HandlerId id, uint32_t tag, Message&& message);
  // Waits for a request, unless `link` has ended.
  size_t poll(Timeout timeout, const Link* link);
  void serve_in_background();

  // For links.
  struct Seat {
    ibv_cq* queue;
    uint32_t name;  // Has 31 bits, and tells this use of the seat from earlier ones.
  };
  Seat take_seat(Link& link, const Device& device);
  void leave_seat(const Seat& seat);
  void note_failing() { has_failing_ = true; }

 private:
  struct Queue {
    const Device* device;
    ibv_cq* queue;
    std::vector<Link*> seats;
  };
  struct Request {
    Link* link;
    HandlerId id;
    uint32_t tag;
    Message message;
  };
  struct Waiting {
    Instant deadline;
    Instant idle_since{};
    uint32_t polls = 0;
  };

  void unlock() {
    if (flag_) [[unlikely]] {
      flag_->set(waiting_ != 0);
    }
    lock_.unlock();
  }
  void step_aside();
  bool poll_queues();
  void bury_failing_links();
  bool wait_a_little(Waiting& waiting);
  void sleep(Instant deadline);
  void wake_sleepers();
  void arm(bool for_everything);
  void take_turn();
  size_t run_handlers();
  void run_handler(Request& request);
  void discard(std::unique_ptr<const Handler> handler);
  void serve();

  SpinLock lock_;
  Ancestry ancestry_;
  Options options_;
  size_t seats_per_queue_;
  Service::Token token_ = 0;
  Observer nobody_;
  Observer* observer_ = &nobody_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<Queue> queues_;
  uint32_t seatings_ = 0;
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

  std::unordered_map<HandlerId, std::unique_ptr<const Handler>> handlers_;
  const Handler* running_ = nullptr;
  std::unique_ptr<const Handler> retired_;  // The running one, once it has been replaced.
  std::deque<Request> requests_;
  bool is_handling_ = false;
  std::exception_ptr unreported_;  // From the handler of a post().
  std::thread server_;
};

}  // namespace farwire::detail
