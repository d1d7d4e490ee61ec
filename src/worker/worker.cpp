#include "worker/worker.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <span>
#include <thread>

#include "host/blocked_signals.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "worker/gathering.hpp"
#include "worker/thread_place.hpp"
#include "worker/wait.hpp"

namespace farwire {
namespace {

std::span<epoll_event> wait_for_events(int epoll, std::span<epoll_event> events, Instant deadline) {
  int milliseconds = -1;
  if (deadline != never) {
    const Duration left = std::clamp<Duration>(deadline - Clock::now(), 0ns, 1h);
    milliseconds = static_cast<int>(left / 1ms);
    if (milliseconds == 0 && left > 0ns) {
      pollfd readable{.fd = epoll, .events = POLLIN};
      const timespec timeout{.tv_nsec = left / 1ns};
      if (ppoll(&readable, 1, &timeout, nullptr) == 0) return {};
    }
  }
  const int count = epoll_wait(epoll, events.data(), static_cast<int>(events.size()), milliseconds);
  if (count < 0 && errno != EINTR) {
    warn("the program has closed farwire's descriptors, so the device has stopped");
    pthread_exit(nullptr);
  }
  return events.first(std::max(count, 0));
}

epoll_event event_for(int fd, Await awaited) {
  constexpr std::array<uint32_t, 3> events{0, EPOLLIN, EPOLLOUT};
  return {.events = events[static_cast<size_t>(awaited)], .data = {.fd = fd}};
}

}  // namespace

Task::Task(Worker& worker) : worker_(worker) {
  Queue scratch{{never, this}};
  node_ = scratch.extract(scratch.begin());
}

Task::~Task() {
  const Lock lock(worker_.tasks_lock_);
  worker_.dequeue(*this);
}

// False if it is due sooner as it is.
bool Task::enqueue(Instant& due) {
  const Lock lock(worker_.tasks_lock_);
  // So that a task which keeps asking for "now" takes turns with the others.
  due = std::max(due, worker_.latest_round_);
  if (due >= due_) return false;
  worker_.dequeue(*this);
  node_.value().first = due_ = due;
  worker_.tasks_.insert(std::move(node_));
  worker_.next_due_.store(worker_.tasks_.begin()->first);
  return true;
}

void Task::schedule_exactly(Instant due) noexcept {
  if (enqueue(due)) worker_.set_alarm(due);
}

void Task::cancel_exact() noexcept {
  {
    const Lock lock(worker_.tasks_lock_);
    if (due_ == never) return;
    worker_.dequeue(*this);
  }
  worker_.set_alarm(Instant{});
}

void Task::schedule(Instant due) noexcept {
  if (!enqueue(due)) return;
  // The thread announces that it sleeps and then reads next_due_, so one of us sees the other.
  if (worker_.attention_.load() == Attention::asleep && due < worker_.wakes_at_.load()) {
    worker_.wake();
  }
}

Result<std::shared_ptr<Worker>> Worker::create(const Settings& settings, Now now) {
  auto epoll = Descriptor::from(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll descriptor");
  if (!epoll) return pass_on(epoll);
  auto wake = Descriptor::from(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd");
  if (!wake) return pass_on(wake);
  auto alarm = Descriptor::from(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                                "cannot create a timerfd");
  if (!alarm) return pass_on(alarm);
  for (const int fd : {wake->get(), alarm->get()}) {
    // Edge-triggered, so that it never has to be read.
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = fd}};
    if (epoll_ctl(epoll->get(), EPOLL_CTL_ADD, fd, &event) != 0)
      return fail_errno("cannot watch a descriptor");
  }
  std::shared_ptr<Worker> worker(new Worker(settings, now));
  worker->epoll_ = std::move(*epoll);
  worker->wake_ = std::move(*wake);
  worker->alarm_ = std::move(*alarm);
  return worker;
}

Worker::Worker(const Settings& settings, Now clock)
    : now_(clock),
      place_(settings.progress),
      policy_(settings.polling),
      gathering_(std::make_unique<Gathering>(*this)) {}

Worker::~Worker() { stop(); }

Result<> Worker::start() {
  if (thread_) return {};
  // It is quick while the process has one thread.
  if (policy_.is_on()) Mutex::allow_spinning_and_bias();
  const auto entry = [](void* worker) -> void* {
    static_cast<Worker*>(worker)->thread_main();
    return nullptr;
  };
  pthread_t thread{};
  {
    const host::BlockedSignals blocked;
    errno = pthread_create(&thread, nullptr, entry, this);
  }
  if (errno != 0) return fail_errno("cannot start the progress thread");
  thread_ = thread;
  // A thread may allocate as it starts, outside the lock. A fork just then would leave a
  // sanitizer's allocator locked in the child.
  while (!is_running_) sleep_until(Clock::now() + 20us);
  return {};
}

void Worker::stop() {
  if (!thread_) return;
  {
    const WorkerLock lock(*this);
    is_running_ = false;
    wake();
  }
  pthread_join(*std::exchange(thread_, std::nullopt), nullptr);
}

Result<> Worker::watch(int fd, Watcher& watcher, Await awaited) {
  if (watchers_.size() <= static_cast<size_t>(fd)) watchers_.resize(fd + 1);
  epoll_event event = event_for(fd, awaited);
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return fail_errno("cannot watch a descriptor");
  }
  watchers_[fd] = &watcher;
  return {};
}

Result<> Worker::watch_without_lock(int fd, std::function<void()> handler) {
  epoll_event event = event_for(fd, Await::input);
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    return fail_errno("cannot watch a descriptor");
  unlocked_fd_ = fd;
  unlocked_handler_ = std::move(handler);
  return {};
}

void Worker::change_watch(int fd, Await awaited) {
  epoll_event event = event_for(fd, awaited);
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Worker::unwatch(int fd) {
  if (static_cast<size_t>(fd) >= watchers_.size() || watchers_[fd] == nullptr) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  watchers_[fd] = nullptr;
}

bool Worker::is_holding_posts() {
  for (Source* source : sources_) {
    if (source->is_holding_posts()) return true;
  }
  return gathering_->is_holding();
}

void Worker::drain() {
  gathering_->release_all();
  for (Source* source : sources_) source->drain();
}

void Worker::dequeue(Task& task) {
  if (task.due_ == never) return;
  task.node_ = tasks_.extract({std::exchange(task.due_, never), &task});
  next_due_.store(tasks_.empty() ? never : tasks_.begin()->first, std::memory_order_relaxed);
}

Task* Worker::take_due_task(Instant now) {
  const Lock lock(tasks_lock_);
  latest_round_ = now;
  if (tasks_.empty() || tasks_.begin()->first > now) return nullptr;
  Task* task = tasks_.begin()->second;
  dequeue(*task);
  return task;
}

bool Worker::run_due_tasks() {
  const Instant now = latest_check_ = now_();
  if (next_due_.load(std::memory_order_relaxed) > now) return false;
  const NoCancellation no_cancellation;
  constexpr int tasks_per_round = 16;
  for (int count = 0; count < tasks_per_round; ++count) {
    Task* task = take_due_task(now);
    if (task == nullptr) break;
    task->run(now);
    if (note_work_since(now) || lock_.is_wanted()) break;
  }
  return true;
}

// Instant{} turns it off.
void Worker::set_alarm(Instant due) {
  if (!is_running_) return;
  const Duration time = due.time_since_epoch();
  const itimerspec setting{.it_value = {time / 1s, time % 1s / 1ns}};
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

// The thread may have lost this very core in the middle of its work, and the lock with it.
[[gnu::noinline]] void Worker::give_way() {
  if (attention_.load(std::memory_order_relaxed) != Attention::awake || !policy_.is_on()) return;
  if (failed_polls_.fetch_add(1, std::memory_order_relaxed) % busy_polls == busy_polls - 1)
    sched_yield();
}

void Worker::release_gathered() {
  const WorkerLock lock(*this);
  gathering_->release_all();
}

void Worker::wake() {
  if (wake_sent_.exchange(true)) return;
  const uint64_t one = 1;
  syscall(SYS_write, wake_.get(), &one, sizeof one);  // write() is a cancellation point.
}

void Worker::announce(Attention attention) {
  wakes_at_.store(never);
  attention_.store(attention);
  for (Source* source : sources_) source->announce(attention);
}

void Worker::thread_main() {
  prctl(PR_SET_NAME, "farwire");
  take_place(place_);
  Mutex::never_favour_this_thread();
  {
    const WorkerLock lock(*this);
    for (Source* source : sources_) source->on_thread_start();
  }
  for (is_running_ = true; is_running_;) {
    try {
      serve_once();
    } catch (const std::exception& error) {
      warn("the progress thread could not finish a step: {}", error.what());
      sleep_until(Clock::now() + 10ms);
      attention_.store(Attention::awake);
    }
  }
}

// Waits as the current attention allows, then does one round of work.
void Worker::serve_once() {
  std::array<epoll_event, 32> storage;
  std::span<epoll_event> events;
  switch (attention_.load()) {
    case Attention::awake:
      // Stand aside for a thread that wants the lock, which would not win it from this loop.
      for (int turn = 0; turn < 100 && lock_.is_wanted(); ++turn) sched_yield();
      events = wait_for_events(epoll_.get(), storage, Instant{});
      break;
    case Attention::dozing:
      for (Duration tick = PollPolicy::first_tick;; tick = PollPolicy::tick_after(tick)) {
        polls_.store(0);
        events = wait_for_events(epoll_.get(), storage, Clock::now() + tick + 100us);
        if (!events.empty() || polls_.load() < busy_polls) break;
      }
      break;
    case Attention::asleep:
      wakes_at_.store(next_due_.load());
      events = wait_for_events(epoll_.get(), storage, wakes_at_.load());
      break;
  }

  for (const epoll_event& event : events) {
    if (event.data.fd == unlocked_fd_) unlocked_handler_();
  }

  const WorkerLock lock(*this);
  if (attention_.load() != Attention::awake) {
    failed_polls_.store(0, std::memory_order_relaxed);
    announce(Attention::awake);
  }
  wake_sent_.store(false);
  expects_more_ = false;
  const bool worked = work();
  for (const epoll_event& event : events) {
    // The alarm rings once, and the round may have ended before its task.
    if (event.data.fd == alarm_.get()) gathering_->release_all();
    const auto fd = static_cast<size_t>(event.data.fd);
    if (fd < watchers_.size() && watchers_[fd] != nullptr) watchers_[fd]->on_readable();
  }
  if (lingers() || (worked && polls_.load() < busy_polls && work())) return;
  if (!settle()) announce(Attention::awake);
}

// Looks for more, until it is time to look at the descriptors too. False once none is expected.
bool Worker::lingers() {
  if (!expects_more_ && lingers_until_ == Instant{}) return false;
  Instant now = Clock::now();
  for (const Instant end = now + policy_.linger(); now < end && !lock_.is_wanted();
       now = Clock::now()) {
    if (std::exchange(expects_more_, false)) lingers_until_ = now + policy_.linger();
    if (now >= lingers_until_ || polls_.load() >= busy_polls) break;
    if (!work()) continue;
    work();  // The first look after a lull takes one message only.
    while (Clock::now() < now + PollPolicy::shortest_round_of_a_stream) relax();
  }
  if (expects_more_) lingers_until_ = now + policy_.linger();
  if (now >= lingers_until_ || polls_.load() >= busy_polls) lingers_until_ = {};
  return lingers_until_ != Instant{};
}

bool Worker::is_program_polling() {
  if (awaits_event_.exchange(false)) polled_until_ = {};
  if (polls_.load() >= busy_polls) polled_until_ = Clock::now() + PollPolicy::pause_in_polling;
  return polled_until_ != Instant{} && Clock::now() < polled_until_;
}

// Leaves the work to a polling program, or else to a wake-up. False if more has turned up.
bool Worker::settle() {
  if (policy_.is_on() && is_program_polling()) {
    announce(Attention::dozing);
    // Pairs with expect_no_polls(): either it sees us dozing or we see its reset.
    if (is_program_polling()) return true;
  }
  announce(Attention::asleep);
  return !work();
}

}  // namespace farwire
