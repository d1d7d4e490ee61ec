#include "harness/stepper.hpp"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>

#include "harness/end.hpp"
#include "harness/system.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] const ptrdiff_t __rseq_offset;

namespace behaviour {
namespace {

int wait_for_stop(pid_t thread) {
  int status = 0;
  if (waitpid(thread, &status, __WALL) != thread || !WIFSTOPPED(status)) fail("the peer has gone");
  return WSTOPSIG(status);
}

}  // namespace

bool can_step() {
#if defined(__x86_64__)
  return !variable("BEHAVIOUR_STRIDE", "").empty() && on_shared_memory() && !sanitized &&
         may_read_its_child();
#else
  return false;  // A step would break each load-exclusive's hold.
#endif
}

void mark_step() { syscall(SYS_tkill, gettid(), SIGUSR1); }

void for_each_step(const std::function<bool(int)>& try_step) {
  const int stride = std::stoi(variable("BEHAVIOUR_STRIDE", ""));
  const int first = std::stoi(variable("BEHAVIOUR_SEED", "1")) % stride;
  keep_to_one_core();  // A step then needs no other core to wake.
  const Node keeps_the_device_open;
  int step = first;
  for (; !testing::Test::HasFailure(); step += stride) {
    SCOPED_TRACE("at step " + std::to_string(step));
    if (!try_step(step)) break;
  }
  EXPECT_GT(step, 100) << "no call is that short";
}

Stepper::Stepper(pid_t child) : child_(child) {
  check(error_of(ptrace(PTRACE_SEIZE, child_, nullptr, nullptr)));
}

Stepper::~Stepper() {
  for (const int thread : frozen_) ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
  if (!is_dead_) ptrace(PTRACE_DETACH, child_, nullptr, nullptr);
}

void Stepper::await_mark() const {
  if (wait_for_stop(child_) != SIGUSR1) fail("the peer has stopped for another cause");
}

void Stepper::freeze_other_threads() {
  for (const std::string& name : entries("/proc/" + std::to_string(child_) + "/task")) {
    const int thread = std::stoi(name);
    if (thread == child_) continue;
    wait_until([&] { return status_field(thread, "State").starts_with('S'); });
    check(error_of(ptrace(PTRACE_SEIZE, thread, nullptr, nullptr)));
    ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
    wait_for_stop(frozen_.emplace_back(thread));
  }
}

// Each stop would restart a restartable sequence for ever, so the kernel hears of one only at the
// last.
bool Stepper::advance(int steps) const {
  constexpr ptrdiff_t sequence_field = 8;
  char* const field = &__rseq_offset != nullptr ? static_cast<char*>(__builtin_thread_pointer()) +
                                                      __rseq_offset + sequence_field
                                                : nullptr;
  long sequence = 0;
  for (int step = 0; step < steps; ++step) {
    ptrace(PTRACE_SINGLESTEP, child_, nullptr, nullptr);
    if (wait_for_stop(child_) == SIGUSR1) return false;
    const long named = field != nullptr ? ptrace(PTRACE_PEEKDATA, child_, field, nullptr) : 0;
    if (named == 0) continue;
    sequence = named;
    ptrace(PTRACE_POKEDATA, child_, field, nullptr);
  }
  if (sequence != 0) ptrace(PTRACE_POKEDATA, child_, field, sequence);
  return true;
}

void Stepper::advance_to_system_call([[maybe_unused]] long number) const {
#if defined(__x86_64__)
  user_regs_struct registers{};
  do {
    ptrace(PTRACE_SYSCALL, child_, nullptr, nullptr);
    if (wait_for_stop(child_) == SIGUSR1) fail("the peer has not made that system call");
    ptrace(PTRACE_GETREGS, child_, nullptr, &registers);
  } while (static_cast<long>(registers.orig_rax) != number);
#endif
}

void Stepper::kill() {
  ::kill(child_, SIGKILL);
  for (const int thread : std::exchange(frozen_, {})) waitpid(thread, nullptr, __WALL);
  siginfo_t ended{};
  waitid(P_PID, child_, &ended, WEXITED | WNOWAIT | __WALL);
  is_dead_ = true;
}

void Stepper::kill(Process& process) {
  kill();
  process.kill();
}

}  // namespace behaviour
