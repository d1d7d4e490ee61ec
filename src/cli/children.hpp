#pragma once

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <functional>

namespace farwire::cli {

// The keyboard's signals reach the children too. A hang-up may come to the launcher alone.
inline bool is_to_be_passed_on(const siginfo_t& signal) {
  const bool is_typed =
      signal.si_code == SI_KERNEL && (signal.si_signo == SIGINT || signal.si_signo == SIGQUIT);
  return signal.si_signo != SIGCHLD && !is_typed;
}

// Makes the launcher a parent that waits for signals, and that inherits its orphaned descendants.
class ChildSignals {
 public:
  ChildSignals() : child_action_(std::signal(SIGCHLD, SIG_DFL)) {
    sigemptyset(&awaited_);
    for (const int number :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
      sigaddset(&awaited_, number);
    }
    sigprocmask(SIG_BLOCK, &awaited_, &before_);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }

  const sigset_t& awaited() const { return awaited_; }

  // As fork(), in the parent. The child has the signals as they were, and dies with the launcher.
  pid_t start_child(const std::function<int()>& execute) const {
    if (const pid_t child = fork(); child != 0) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, child_action_);
    sigprocmask(SIG_SETMASK, &before_, nullptr);
    _exit(execute());
  }

 private:
  sighandler_t child_action_;
  sigset_t awaited_{}, before_{};
};

}  // namespace farwire::cli
