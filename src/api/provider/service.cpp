#include "api/provider/service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <thread>
#include <vector>

namespace farwire::detail {

BlockedSignals::BlockedSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous_);
}

BlockedSignals::~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

void Service::start() {
  if (wake_) return;
  if (alarm_ < 0) alarm_ = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (alarm_ < 0) fail_errno("cannot create a timer");
  wake_.emplace();
  const BlockedSignals blocked;
  try {
    std::thread([this] {
      pthread_setname_np(pthread_self(), "farwire-api");
      for (;;) {
        try {
          serve_once();
        } catch (const std::exception& error) {
          warn(error.what());
          std::this_thread::sleep_for(10ms);
        }
      }
    }).detach();
  } catch (const std::system_error& error) {
    wake_.reset();
    fail(Errc::system, "cannot start a thread: {}", error.what());
  }
}

void Service::watch(int descriptor, std::function<void()> on_readable) {
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
  const std::lock_guard lock(lock_);
  start();
  watchers_[descriptor] = std::move(on_readable);
  wake_->set(true);
}

Service::Token Service::subscribe(Callback callback) {
  const std::lock_guard lock(lock_);
  start();
  subscribers_[++last_token_].callback = std::move(callback);
  return last_token_;
}

void Service::unsubscribe(Token token) {
  const std::lock_guard lock(lock_);
  if (const auto found = subscribers_.find(token); found != subscribers_.end()) {
    timers_.erase({found->second.due, token});
    subscribers_.erase(found);
  }
}

void Service::schedule(Token token, Instant due) {
  const std::lock_guard lock(lock_);
  const auto found = subscribers_.find(token);
  if (found == subscribers_.end() || found->second.due <= due) return;
  timers_.emplace(due, token);
  timers_.erase({std::exchange(found->second.due, due), token});
  if (due >= wakes_at_) return;
  if (due <= Clock::now()) return wake_->set(true);
  // The thread is not woken only to go back to sleep.
  const Duration since_boot = (wakes_at_ = due).time_since_epoch();
  const itimerspec alarm{.it_value = {since_boot / 1s, (since_boot % 1s).count()}};
  timerfd_settime(alarm_, TFD_TIMER_ABSTIME, &alarm, nullptr);
}

bool Service::deliver(Token token, const CmEvent* event) {
  std::unique_lock lock(lock_);
  const auto found = subscribers_.find(token);
  if (found == subscribers_.end()) return false;
  const Callback callback = found->second.callback;
  lock.unlock();
  callback(event);
  return true;
}

Service::Token Service::take_due(Instant now) {
  const std::lock_guard lock(lock_);
  if (timers_.empty() || timers_.begin()->first > now) return 0;
  const Token token = timers_.extract(timers_.begin()).value().second;
  subscribers_.at(token).due = never;
  return token;
}

void Service::serve_once() {
  std::unique_lock lock(lock_);
  wake_->set(false);
  std::vector<pollfd> descriptors{{.fd = wake_->descriptor(), .events = POLLIN}, {alarm_, POLLIN}};
  for (const auto& watcher : watchers_) descriptors.push_back({watcher.first, POLLIN});
  wakes_at_ = timers_.empty() ? never : timers_.begin()->first;
  const Timeout left = until(wakes_at_);
  lock.unlock();

  const timespec timeout{left / 1s, (left % 1s).count()};
  ppoll(descriptors.data(), descriptors.size(), left == forever ? nullptr : &timeout, nullptr);

  lock.lock();
  wakes_at_ = {};
  if (uint64_t rings = 0; descriptors[1].revents != 0) (void)!read(alarm_, &rings, sizeof rings);
  for (const pollfd& descriptor : descriptors) {
    if ((descriptor.revents & POLLNVAL) != 0) {
      fail(Errc::system, "the program has closed farwire's descriptor {}", descriptor.fd);
    }
    const auto watcher = watchers_.find(descriptor.fd);
    if (descriptor.revents == 0 || watcher == watchers_.end()) continue;
    lock.unlock();
    watcher->second();
    lock.lock();
  }
  lock.unlock();
  const Instant now = Clock::now();
  // A subscriber that asks for `now` again is served in the next round.
  while (const Token token = take_due(now)) deliver(token, nullptr);
}

}  // namespace farwire::detail
