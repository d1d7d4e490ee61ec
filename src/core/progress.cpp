#include "core/progress.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <span>
#include <thread>

#include "base/cancellation.hpp"
#include "base/log.hpp"
#include "base/sanitizer.hpp"
#include "host/blocked_signals.hpp"

namespace farwire::core {
namespace {

// Linux 6.12 and later let a thread with a short slice preempt one that is spinning on its core.
void ask_for_prompt_wakeups() {
  struct {  // The first version of struct sched_attr, which glibc does not declare.
    uint32_t size = 48;
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_ns = 100'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  } attributes;
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
  prctl(PR_SET_TIMERSLACK, 1000);
}

// The device works without either, so a refusal is only reported.
void take_place(const ThreadPlace& place) {
  if (place.core) {
    cpu_set_t cores{};
    CPU_SET(*place.core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores) != 0) {
      warn("the progress thread cannot move to core {}: it is not one of this process's",
           *place.core);
    }
  }
  const sched_param wish{static_cast<int>(place.priority.value_or(0))};
  if (place.priority && sched_setscheduler(0, SCHED_FIFO, &wish) != 0) {
    warn("the progress thread cannot have priority {}: that takes CAP_SYS_NICE or 'ulimit -r'",
         *place.priority);
  }
}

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
    for (;;) pause();
  }
  return events.first(std::max(count, 0));
}

epoll_event event_for(int fd, Await awaited) {
  constexpr std::array<uint32_t, 3> events{0, EPOLLIN, EPOLLOUT};
  return {.events = events[static_cast<size_t>(awaited)], .data = {.fd = fd}};
}

}  // namespace

Task::Task(Progress& progress) : progress_(progress) {
  Queue scratch{{never, this}};
  node_ = scratch.extract(scratch.begin());
}

Task::~Task() {
  const Lock lock(progress_.tasks_lock_);
  progress_.dequeue(*this);
}

void Task::schedule(Instant due) noexcept {
  {
    const Lock lock(progress_.tasks_lock_);
    // So that a task which keeps asking for "now" takes turns with the others.
    due = std::max(due, progress_.latest_round_);
    if (due >= due_) return;
    progress_.dequeue(*this);
    node_.value().first = due_ = due;
    progress_.tasks_.insert(std::move(node_));
    progress_.next_due_.store(progress_.tasks_.begin()->first);
  }
  // The thread announces that it sleeps and then reads next_due_, so one of us sees the other.
  if (progress_.attention_.load() == Attention::asleep && due < progress_.wakes_at_.load()) {
    progress_.wake();
  }
}

Result<> Progress::open(const ThreadPlace& place) {
  place_ = place;
  auto epoll = Descriptor::from(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll descriptor");
  if (!epoll) return pass_on(epoll);
  auto wake = Descriptor::from(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd");
  if (!wake) return pass_on(wake);
  epoll_ = std::move(*epoll);
  wake_ = std::move(*wake);
  // Edge-triggered, so that it never has to be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = wake_.get()}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake_.get(), &event) != 0) {
    return fail_errno("cannot watch an eventfd");
  }
  return {};
}

Result<> Progress::start() {
  if (started_) return {};
  Mutex::allow_bias();  // It is quick while the process has one thread.
  pthread_t thread{};
  struct Launch {
    Progress* progress;
    std::atomic<bool> is_running{false};
  } launch{this};
  const auto entry = [](void* argument) -> void* {
    Progress* self = static_cast<Launch*>(argument)->progress;
    take_place(self->place_);
    note_release(argument);
    static_cast<Launch*>(argument)->is_running = true;
    self->thread_main();
  };
  {
    const host::BlockedSignals blocked;
    errno = pthread_create(&thread, nullptr, entry, &launch);
  }
  if (errno != 0) return fail_errno("cannot start the progress thread");
  pthread_detach(thread);
  // A thread may allocate as it starts, outside the engine lock. A fork just then would leave a
  // sanitizer's allocator locked in the child.
  while (!launch.is_running) std::this_thread::sleep_for(20us);
  note_acquire(&launch);
  started_ = true;
  return {};
}

Result<> Progress::watch(int fd, Watcher& watcher, Await awaited) {
  if (watchers_.size() <= static_cast<size_t>(fd)) watchers_.resize(fd + 1);
  epoll_event event = event_for(fd, awaited);
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return fail_errno("cannot watch a descriptor");
  }
  watchers_[fd] = &watcher;
  return {};
}

void Progress::change_watch(int fd, Await awaited) {
  epoll_event event = event_for(fd, awaited);
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Progress::unwatch(int fd) {
  if (static_cast<size_t>(fd) >= watchers_.size() || watchers_[fd] == nullptr) return;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  watchers_[fd] = nullptr;
}

void Progress::drain() {
  for (Source* source : sources_) source->drain();
}

void Progress::dequeue(Task& task) {
  if (task.due_ == never) return;
  task.node_ = tasks_.extract({std::exchange(task.due_, never), &task});
  next_due_.store(tasks_.empty() ? never : tasks_.begin()->first, std::memory_order_relaxed);
}

Task* Progress::take_due_task(Instant now) {
  const Lock lock(tasks_lock_);
  latest_round_ = now;
  if (tasks_.empty() || tasks_.begin()->first > now) return nullptr;
  Task* task = tasks_.begin()->second;
  dequeue(*task);
  return task;
}

bool Progress::run_due_tasks() {
  const Instant now = Clock::now();
  if (next_due_.load(std::memory_order_relaxed) > now) return false;
  const NoCancellation no_cancellation;
  constexpr int tasks_per_round = 16;
  for (int count = 0; count < tasks_per_round; ++count) {
    Task* task = take_due_task(now);
    if (task == nullptr) break;
    task->run(now);
    if (note_work_since(now) || engine_lock_.is_wanted()) break;
  }
  return true;
}

void Progress::wake() {
  if (wake_sent_.exchange(true)) return;
  const uint64_t one = 1;
  syscall(SYS_write, wake_.get(), &one, sizeof one);  // write() is a cancellation point.
}

void Progress::announce(Attention attention) {
  wakes_at_.store(never);
  attention_.store(attention);
  for (Source* source : sources_) source->announce(attention);
}

void Progress::thread_main() {
  prctl(PR_SET_NAME, "farwire");
  ask_for_prompt_wakeups();
  Mutex::never_favour_this_thread();
  {
    const Lock lock(engine_lock_);
    for (Source* source : sources_) source->on_thread_start();
  }
  for (;;) {
    try {
      serve_once();
    } catch (const std::exception& error) {
      warn("the progress thread could not finish a step: {}", error.what());
      std::this_thread::sleep_for(10ms);
      attention_.store(Attention::awake);
    }
  }
}

// Waits as the current attention allows, then does one round of work.
void Progress::serve_once() {
  std::array<epoll_event, 32> storage;
  std::span<epoll_event> events;
  switch (attention_.load()) {
    case Attention::awake:
      // Stand aside for a thread that wants the lock, which would not win it from this loop.
      for (int turn = 0; turn < 100 && engine_lock_.is_wanted(); ++turn) sched_yield();
      events = wait_for_events(epoll_.get(), storage, Instant{});
      break;
    case Attention::dozing:
      for (Duration tick = first_tick;; tick = std::min(tick + first_tick, longest_tick)) {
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

  const Lock lock(engine_lock_);
  if (attention_.load() != Attention::awake) announce(Attention::awake);
  wake_sent_.store(false);
  const bool worked = work();
  for (const epoll_event& event : events) {
    const auto fd = static_cast<size_t>(event.data.fd);
    if (fd < watchers_.size() && watchers_[fd] != nullptr) watchers_[fd]->on_readable();
  }
  if (!(worked && polls_.load() < busy_polls && work()) && !settle()) announce(Attention::awake);
}

// Leaves the work to a polling program, or else to a wake-up. False if more has turned up.
bool Progress::settle() {
  if (polls_.load() >= busy_polls) {
    announce(Attention::dozing);
    // Pairs with expect_no_polls(): either it sees us dozing or we see its reset.
    if (polls_.load() >= busy_polls) return true;
  }
  announce(Attention::asleep);
  return !work();
}

}  // namespace farwire::core
