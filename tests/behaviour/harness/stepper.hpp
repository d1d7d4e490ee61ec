#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "harness/process.hpp"

// Takes a process through one call by ptrace, a machine instruction at a time.
// BEHAVIOUR_STRIDE=1 takes all steps, and N every Nth, from the one that BEHAVIOUR_SEED names.
namespace behaviour {

inline constexpr const char* needs_of_stepping =
    "it needs BEHAVIOUR_STRIDE, shared memory, x86-64, ptrace and no sanitizer";
bool can_step();

// The process calls it on both sides of the call that is stepped through.
void mark_step();

// Calls `try_step(step)` until that says that the call has no such step.
void for_each_step(const std::function<bool(int)>& try_step);

// Holds a descendant's main thread, and lets it go on when it is destroyed.
class Stepper {
 public:
  explicit Stepper(pid_t child);
  ~Stepper();
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  void await_mark() const;
  // So that the main thread is left to do their work.
  void freeze_other_threads();
  // False if the call ends first.
  bool advance(int steps) const;
  // Stops it as it enters the kernel for that.
  void advance_to_system_call(long number) const;
  void kill();
  void kill(Process& process);

 private:
  pid_t child_;
  std::vector<int> frozen_;
  bool is_dead_ = false;
};

}  // namespace behaviour
