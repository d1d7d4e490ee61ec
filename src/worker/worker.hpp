#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "settings/settings.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"
#include "util/mutex.hpp"
#include "util/time.hpp"
#include "worker/poll_policy.hpp"

namespace farwire {

class Gathering;
class Worker;

// Stands for the lock of whichever worker some code belongs to, since Clang cannot tell that two
// expressions name one worker.
struct CAPABILITY("lock") AnyWorkerLock {};
inline constexpr AnyWorkerLock worker_lock;
// For code that only a flag tells that it has the lock.
inline void assume_worker_lock() ASSERTS(worker_lock) {}

// Work that is found by looking at memory.
class Source {
 public:
  virtual ~Source() = default;
  // Does a bounded amount of work, and says whether there was any.
  virtual bool poll() REQUIRES(worker_lock) = 0;
  // Does all the work that was waiting when it was called.
  virtual void drain() REQUIRES(worker_lock) = 0;
  // A poll() follows the announcement of `asleep`.
  virtual void announce(Attention attention) REQUIRES(worker_lock) = 0;
  virtual void on_thread_start() REQUIRES(worker_lock) {}
  // Whether posts that an adapter would have sent by now still depend on a timer of ours.
  virtual bool is_holding_posts() REQUIRES(worker_lock) { return false; }
};

// What a descriptor is watched for. An error counts as either, and even for `nothing`.
enum class Await : uint8_t { nothing, input, output };

// Work that is announced by a descriptor. A call may be spurious.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void on_readable() REQUIRES(worker_lock) = 0;
};

// Work that is due at some time. Destroy it with the worker's lock held.
class Task {
 public:
  explicit Task(Worker& worker);
  virtual ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  // Any thread may call this under any lock. Of two times, the earlier stands.
  void schedule(Instant due) noexcept;
  void schedule_now() noexcept { schedule(Instant{}); }

 protected:
  // On time even while the thread dozes, and with no wake-up before then. That takes a system call,
  // and so does cancel_exact(). Both need the worker's lock, and one task alone may use them.
  void schedule_exactly(Instant due) noexcept;
  void cancel_exact() noexcept;

  // It may destroy the task.
  virtual void run(Instant now) REQUIRES(worker_lock) = 0;

 private:
  friend class Worker;
  using Queue = std::set<std::pair<Instant, Task*>>;

  bool enqueue(Instant& due);

  Worker& worker_;
  Instant due_ = never;
  Queue::node_type node_;  // Kept while not queued, so that scheduling never allocates.
};

// A task that calls a member function, for an owner that is another kind of task itself.
template <class Owner, void (Owner::*OnDue)(Instant now)>
class Timer final : public Task {
 public:
  Timer(Worker& worker, Owner& owner) : Task(worker), owner_(owner) {}

 private:
  void run(Instant now) override REQUIRES(worker_lock) { (owner_.*OnDue)(now); }
  Owner& owner_;
};

// One lock and one thread. The lock guards the creation, change and destruction of a device's
// objects, and all inbound work: sources, watchers and tasks run under it, and nothing sleeps under
// it. A thread that polls a CQ runs sources and tasks itself. The worker's thread runs the
// watchers, and the rest when nobody polls.
//
// It fills a page of its own because the thread stores to it without the lock, which must not
// happen on a page that a registration is moving.
class alignas(4096) Worker {
 public:
  // A simulation brings its own clock, and calls poll() in place of the thread.
  using Now = Instant (*)();
  static Result<std::shared_ptr<Worker>> create(const Settings& settings, Now now = Clock::now);
  ~Worker();

  // Until the thread has been started, only poll() does any work.
  Result<> start() EXCLUDES(worker_lock);
  void stop() EXCLUDES(worker_lock);
  Instant now() const { return now_(); }
  Instant next_due() const { return next_due_; }
  const PollPolicy& policy() const { return policy_; }
  Gathering& gathering() { return *gathering_; }
  // Prefer a WorkerLock.
  Mutex& mutex() { return lock_; }

  void add(Source& source) REQUIRES(worker_lock) { sources_.push_back(&source); }
  Result<> watch(int fd, Watcher& watcher, Await awaited = Await::input) REQUIRES(worker_lock);
  // Before start(), for one descriptor whose handler may wait for the kernel.
  Result<> watch_without_lock(int fd, std::function<void()> handler);
  void change_watch(int fd, Await awaited) REQUIRES(worker_lock);
  void unwatch(int fd) REQUIRES(worker_lock);
  // Sends the posts that are held, and takes in what has arrived. With no QP's lock held.
  void drain() REQUIRES(worker_lock);
  // Safe in a signal handler.
  bool is_holding_posts() REQUIRES(worker_lock);

  // From ibv_poll_cq: one round of work, unless another thread is at it. Says if there was any.
  bool poll() UNCHECKED_LOCKING {
    // A try that fails counts too, or the thread would never leave the work to the program.
    if (const uint32_t polls = polls_.load(std::memory_order_relaxed); polls < busy_polls) {
      polls_.store(polls + 1, std::memory_order_relaxed);
    }
    if (!lock_.try_lock_unless_wanted()) [[unlikely]] {
      give_way();
      return false;
    }
    const Lock lock(lock_, std::adopt_lock);
    return work();
  }

  // For Gathering. A burst lasts until the program pauses, polls or arms a CQ.
  static constexpr uint32_t posts_that_never_wait = 2;
  uint32_t count_post(bool has_paused) {
    const uint32_t before = has_paused ? 0 : burst_.load(std::memory_order_relaxed);
    const uint32_t count = std::min(before, posts_that_never_wait) + 1;
    burst_.store(count, std::memory_order_relaxed);
    return count;
  }
  void note_held_post() { burst_.store(holding, std::memory_order_relaxed); }
  // With no QP's or CQ's lock held.
  void end_burst() EXCLUDES(worker_lock) {
    if (burst_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      if (burst_.exchange(0, std::memory_order_relaxed) == holding) release_gathered();
    }
  }

  // A source has done so much at once that a busy program makes only a few polls in a tick.
  void note_bulk() {
    if (is_polled() && !wake_sent_.load(std::memory_order_relaxed)) {
      polls_.store(busy_polls, std::memory_order_relaxed);
    }
  }

  // The same, if that is what the time shows. Says whether it does.
  bool note_work_since(Instant start) {
    if (!is_polled() || now() - start < PollPolicy::bulk_time) return false;
    note_bulk();
    return true;
  }

  // A source expects more of the same soon, so the thread stays awake for a moment.
  void expect_more() REQUIRES(worker_lock) { expects_more_ = true; }
  // The program is about to wait for an event, so the thread must not count on its polling.
  void expect_no_polls() {
    polls_.store(0);
    awaits_event_.store(true);
    if (attention_.load() == Attention::dozing) wake();
  }
  // A program may end on seeing a completion, and its peer must not then go unanswered. So a source
  // that completes receives ahead of their acknowledgement says so, under the worker's lock.
  void set_owes_answers(bool owes) REQUIRES(worker_lock) {
    owes_answers_.store(owes, std::memory_order_relaxed);
  }
  // After taking completions or their event, with no lock held.
  void wait_for_answers() {
    if (owes_answers_.load(std::memory_order_relaxed)) [[unlikely]] {
      const Lock lock(lock_);
    }
  }

  // Whether the program has kept on trying to do the work that the thread has just been doing.
  bool is_contested() const { return failed_polls_.load(std::memory_order_relaxed) >= busy_polls; }
  bool is_polled() const { return attention_.load(std::memory_order_relaxed) == Attention::dozing; }

 private:
  friend class Task;

  static constexpr uint32_t busy_polls = PollPolicy::busy_polls;

  static constexpr uint32_t holding = UINT32_MAX;

  Worker(const Settings& settings, Now clock);

  void give_way();
  void release_gathered() EXCLUDES(worker_lock);
  void set_alarm(Instant due);
  bool work() REQUIRES(worker_lock) {
    bool worked = false;
    for (Source* source : sources_) worked |= source->poll();
    const Instant due = next_due_.load(std::memory_order_relaxed);
    if (due == never) return worked;
    const bool can_wait = due > latest_check_ && is_polled() &&
                          ++unchecked_polls_ % PollPolicy::polls_between_timer_checks != 0;
    return (!can_wait && run_due_tasks()) || worked;
  }
  bool run_due_tasks() REQUIRES(worker_lock);
  Task* take_due_task(Instant now);
  void dequeue(Task& task) REQUIRES(tasks_lock_);

  void thread_main();
  void serve_once();
  bool lingers() REQUIRES(worker_lock);
  bool is_program_polling();
  bool settle() REQUIRES(worker_lock);
  void announce(Attention attention) REQUIRES(worker_lock);
  void wake();

  Mutex lock_;
  std::vector<Source*> sources_;
  std::atomic<Instant> next_due_{never};
  std::atomic<uint32_t> polls_{0};
  std::atomic<Attention> attention_{Attention::awake};
  std::atomic<uint32_t> burst_{0};
  std::atomic<bool> owes_answers_{false};
  bool expects_more_ = false;
  uint32_t unchecked_polls_ = 0;
  Instant latest_check_{};

  alignas(64) Mutex tasks_lock_;
  Task::Queue tasks_ GUARDED_BY(tasks_lock_);
  Instant latest_round_ GUARDED_BY(tasks_lock_){};
  std::atomic<Instant> wakes_at_{never};
  std::atomic<bool> wake_sent_{false};

  std::vector<Watcher*> watchers_;  // By descriptor.
  std::atomic<uint32_t> failed_polls_{0};
  std::atomic<bool> awaits_event_{false};
  Instant polled_until_{};
  Instant lingers_until_{};
  int unlocked_fd_ = -1;
  std::function<void()> unlocked_handler_;
  Descriptor epoll_;
  Descriptor wake_;
  Descriptor alarm_;
  Now now_;
  ThreadPlace place_;
  PollPolicy policy_;
  std::optional<pthread_t> thread_;
  std::atomic<bool> is_running_{false};
  std::unique_ptr<Gathering> gathering_;
};

// All of a process's, in the order of their locks.
using Workers = std::vector<std::shared_ptr<Worker>>;

class SCOPED_CAPABILITY WorkerLock {
 public:
  explicit WorkerLock(Worker& worker) ACQUIRE(worker_lock) UNCHECKED_LOCKING
      : mutex_(worker.mutex()) {
    mutex_.lock();
  }
  // After Mutex::lock_within().
  WorkerLock(Worker& worker, std::adopt_lock_t /*tag*/) ACQUIRE(worker_lock) UNCHECKED_LOCKING
      : mutex_(worker.mutex()) {}
  ~WorkerLock() RELEASE() UNCHECKED_LOCKING { mutex_.unlock(); }
  WorkerLock(const WorkerLock&) = delete;
  WorkerLock& operator=(const WorkerLock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace farwire
