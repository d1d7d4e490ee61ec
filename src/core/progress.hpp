#pragma once

#include <atomic>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/mutex.hpp"
#include "base/settings.hpp"
#include "base/time.hpp"

namespace farwire::core {

class Progress;

// How soon this process will notice work that is left for it in memory.
enum class Attention : uint8_t {
  asleep,  // Not until a descriptor wakes the progress thread.
  dozing,  // At once while the program keeps polling, and within a tick or two if it stops.
  awake,   // The progress thread is at work and will look again before it rests.
};

// Work that is found by looking at memory.
class Source {
 public:
  virtual ~Source() = default;
  // Does a bounded amount of work, and says whether there was any.
  virtual bool poll() = 0;
  // Does all the work that was waiting when it was called.
  virtual void drain() = 0;
  // A poll() follows the announcement of `asleep`.
  virtual void announce(Attention attention) = 0;
  virtual void on_thread_start() = 0;
};

// What a descriptor is watched for. An error counts as either, and even for `nothing`.
enum class Await : uint8_t { nothing, input, output };

// Work that is announced by a descriptor. A call may be spurious.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void on_readable() = 0;
};

// Work that is due at some time. Destroy it with the engine lock held.
class Task {
 public:
  explicit Task(Progress& progress);
  virtual ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  // Any thread may call this under any lock. Of two times, the earlier stands.
  void schedule(Instant due) noexcept;
  void schedule_now() noexcept { schedule(Instant{}); }

 protected:
  // It may destroy the task.
  virtual void run(Instant now) = 0;

 private:
  friend class Progress;
  using Queue = std::set<std::pair<Instant, Task*>>;

  Progress& progress_;
  Instant due_ = never;
  Queue::node_type node_;  // Kept while not queued, so that scheduling never allocates.
};

// A task that calls a member function, for an owner that is another kind of task itself.
template <class Owner, void (Owner::*OnDue)(Instant now)>
class Timer final : public Task {
 public:
  Timer(Progress& progress, Owner& owner) : Task(progress), owner_(owner) {}

 private:
  void run(Instant now) override { (owner_.*OnDue)(now); }
  Owner& owner_;
};

// Runs sources, watchers and tasks, always under the engine lock. A thread that polls a CQ runs
// sources and tasks inline. The progress thread runs the watchers, and the rest when nobody polls.
//
// It fills a page of its own because the thread stores to it without the lock, which must not
// happen on a page that a registration is moving.
class alignas(4096) Progress {
 public:
  Result<> open(const ThreadPlace& place = {});
  // Starts the progress thread unless it is running.
  Result<> start();
  unsigned thread_count() const { return started_ ? 1 : 0; }

  // Guards the creation, change and destruction of every object, and all inbound work.
  Mutex& engine_lock() { return engine_lock_; }

  // These need the engine lock.
  void add(Source& source) { sources_.push_back(&source); }
  Result<> watch(int fd, Watcher& watcher, Await awaited = Await::input);
  void change_watch(int fd, Await awaited);
  void unwatch(int fd);
  void drain();

  // From ibv_poll_cq: one round of work, unless another thread is at it. Says if there was any.
  bool poll() {
    // A try that fails counts too, or the thread would never leave the work to the program.
    if (const uint32_t polls = polls_.load(std::memory_order_relaxed); polls < busy_polls) {
      polls_.store(polls + 1, std::memory_order_relaxed);
    }
    if (!engine_lock_.try_lock_unless_wanted()) return false;
    const Lock lock(engine_lock_, std::adopt_lock);
    return work();
  }

  // A source has done so much at once that a busy program makes only a few polls in a tick.
  void note_bulk() {
    if (is_polled() && !wake_sent_.load(std::memory_order_relaxed)) {
      polls_.store(busy_polls, std::memory_order_relaxed);
    }
  }

  // The same, if that is what the time shows. Says whether it does.
  bool note_work_since(Instant start) {
    if (!is_polled() || Clock::now() - start < bulk_time) return false;
    note_bulk();
    return true;
  }

  // The program is about to wait for an event, so the thread must not count on its polling.
  void expect_no_polls() {
    polls_.store(0);
    if (attention_.load() == Attention::dozing) wake();
  }
  // A program may end on seeing a completion, and its peer must not then go unanswered. So a source
  // that completes receives ahead of their acknowledgement says so, under the engine lock.
  void set_owes_answers(bool owes) { owes_answers_.store(owes, std::memory_order_relaxed); }
  // After taking completions or their event, with no lock held.
  void wait_for_answers() {
    if (owes_answers_.load(std::memory_order_relaxed)) [[unlikely]] {
      const Lock lock(engine_lock_);
    }
  }

  bool is_polled() const { return attention_.load(std::memory_order_relaxed) == Attention::dozing; }

 private:
  friend class Task;

  // With this many polls in a tick, the program does the work sooner than a wake-up could.
  static constexpr uint32_t busy_polls = 32;
  static constexpr Duration bulk_time = 20us;
  // A tick takes some 20 us from a polling core, so they grow rarer while the polling lasts.
  static constexpr Duration first_tick = 1ms;
  static constexpr Duration longest_tick = 8ms;

  bool work() {
    bool worked = false;
    for (Source* source : sources_) worked |= source->poll();
    if (next_due_.load(std::memory_order_relaxed) != never) worked |= run_due_tasks();
    return worked;
  }
  bool run_due_tasks();
  Task* take_due_task(Instant now);
  void dequeue(Task& task);

  [[noreturn]] void thread_main();
  void serve_once();
  bool settle();
  void announce(Attention attention);
  void wake();

  Mutex engine_lock_;
  std::vector<Source*> sources_;
  std::atomic<Instant> next_due_{never};
  std::atomic<uint32_t> polls_{0};
  std::atomic<Attention> attention_{Attention::awake};
  std::atomic<bool> owes_answers_{false};

  alignas(64) Mutex tasks_lock_;
  Task::Queue tasks_;
  Instant latest_round_{};
  std::atomic<Instant> wakes_at_{never};
  std::atomic<bool> wake_sent_{false};

  std::vector<Watcher*> watchers_;  // By descriptor.
  Descriptor epoll_;
  Descriptor wake_;
  ThreadPlace place_;
  bool started_ = false;
};

}  // namespace farwire::core
