#include "gateway/common/signals.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace farwire::gateway {

Signals::Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may leave.
  descriptor_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!descriptor_)
    throw std::system_error(errno, std::generic_category(), "cannot make a signalfd");
}

bool Signals::ask_to_stop(const std::function<void()>& log_counters) const {
  for (signalfd_siginfo taken{}; read(descriptor(), &taken, sizeof taken) > 0;) {
    if (taken.ssi_signo != SIGUSR1) return true;
    log_counters();
  }
  return false;
}

}  // namespace farwire::gateway
