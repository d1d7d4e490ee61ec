#include "abi/rsocket/waiting.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "settings/settings.hpp"
#include "util/cancellation.hpp"
#include "util/descriptor.hpp"

namespace farwire::rsocket {
namespace {

// About what falling asleep and waking would cost.
Duration spin_time() {
  static const Duration time =
      Settings::from_environment().value_or(Settings{}).polling == Polling::off ? 0us : 30us;
  return time;
}

int own_alarm() {
  thread_local Descriptor alarm;
  thread_local pid_t owner = 0;
  if (std::exchange(owner, getpid()) != getpid() || !alarm) {
    // What a child has inherited is closed already.
    std::construct_at(&alarm, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  }
  return alarm.get();
}

bool look_at_all(std::span<Watch* const> watches) {
  bool is_over = false;
  for (Watch* watch : watches) is_over |= watch->look();
  return is_over;
}

// Undoes itself even if the thread is cancelled.
class Sleep {
 public:
  Sleep(std::span<Watch* const> watches, std::span<const pollfd> plain, int alarm, Instant deadline)
      : watches_(watches), descriptors_(plain.begin(), plain.end()), alarm_(alarm), due_(deadline) {
    descriptors_.push_back({alarm, POLLIN});
    starts_.reserve(watches.size() + 1);
    starts_.push_back(descriptors_.size());
    for (Watch* watch : watches) {
      due_ = std::min(due_, watch->start_sleeping(alarm, descriptors_));
      starts_.push_back(descriptors_.size());
    }
  }
  ~Sleep() {
    const NoCancellation no_cancellation;
    for (size_t index = 0; index < watches_.size(); ++index) {
      watches_[index]->stop_sleeping(
          alarm_,
          std::span(descriptors_).subspan(starts_[index], starts_[index + 1] - starts_[index]));
    }
    eventfd_t count = 0;
    if (descriptors_[starts_[0] - 1].revents != 0) eventfd_read(alarm_, &count);
  }
  Sleep(const Sleep&) = delete;
  Sleep& operator=(const Sleep&) = delete;

  // Returns an errno, or 0.
  int run() {
    const Duration left = std::max<Duration>(due_ - Clock::now(), {});
    const timespec time{left / 1s, (left % 1s).count()};
    const int ready =
        ppoll(descriptors_.data(), descriptors_.size(), due_ == never ? nullptr : &time, nullptr);
    return ready < 0 ? errno : 0;
  }

 private:
  std::span<Watch* const> watches_;
  std::vector<pollfd> descriptors_;
  std::vector<size_t> starts_;
  int alarm_;
  Instant due_;
};

}  // namespace

void Sleepers::remove(int alarm) { alarms_.erase(std::ranges::find(alarms_, alarm)); }

void Sleepers::wake() const {
  if (alarms_.empty()) return;
  const NoCancellation no_cancellation;
  for (const int alarm : alarms_) eventfd_write(alarm, 1);
}

int await_any(std::span<Watch* const> watches, std::span<pollfd> plain, Instant deadline) {
  for (Instant spin_end{};;) {
    const bool is_over = look_at_all(watches);
    const int ready = plain.empty() ? 0 : poll(plain.data(), plain.size(), 0);
    if (is_over || ready > 0) return 0;
    if (ready < 0) return errno;
    const Instant now = Clock::now();
    if (now >= deadline) return ETIMEDOUT;
    if (spin_end == Instant{}) spin_end = now + spin_time();
    if (now < spin_end && !watches.empty()) continue;

    const int alarm = own_alarm();
    if (alarm < 0) return ENOMEM;
    Sleep sleep(watches, plain, alarm, deadline);
    if (look_at_all(watches)) continue;
    if (const int error = sleep.run()) return error;
  }
}

// Which signal it was cannot be told here, so all handlers have to agree.
bool restarts_after_signals() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    const bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL ||
                          number == SIGFPE || number == SIGABRT;
    if (!is_fault && sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
        action.sa_handler != SIG_IGN && (action.sa_flags & SA_RESTART) == 0) {
      return false;
    }
  }
  return true;
}

}  // namespace farwire::rsocket
