#include "host/cross_memory.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/blocked_signals.hpp"

namespace farwire::host {
namespace {

// Makes both calls on this process itself. Returns 0 or an errno.
int try_calls() {
  char source = 0;
  char target = 0;
  const iovec local{&source, 1};
  const iovec remote{&target, 1};
  // The process id names no memory once the main thread has exited.
  const long self = syscall(SYS_gettid);
  for (const long call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
    const long copied = syscall(call, self, &local, 1UL, &remote, 1UL, 0UL);
    if (copied != 1) return copied < 0 ? errno : ENOSYS;
  }
  return 0;
}

// Lets a child take the risk. With no exit signal it is hidden from the program's SIGCHLD handler
// and wait calls, and a raw clone runs no fork handlers.
Result<int> try_calls_in_child() {
  // A filter that traps then kills the child instead of running the program's SIGSYS handler.
  const BlockedSignals blocked;
  const long child = syscall(SYS_clone, 0UL, 0UL, 0UL, 0UL, 0UL);
  if (child < 0) return fail_errno("cannot start a process to try the seccomp filter");
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0UL);  // No core file.
    syscall(SYS_exit_group, try_calls());
  }
  int status = 0;
  while (syscall(SYS_wait4, child, &status, __WCLONE, nullptr) < 0) {
    if (errno != EINTR) return fail_errno("cannot learn what the seccomp filter allows");
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  return fail(EPERM, "a seccomp filter kills callers of process_vm_readv or process_vm_writev");
}

}  // namespace

Result<> check_cross_memory_calls() {
  const bool filtered = prctl(PR_GET_SECCOMP) != 0;
  auto outcome = filtered ? try_calls_in_child() : Result<int>(try_calls());
  if (!outcome) return pass_on(outcome);
  if (*outcome == 0) return {};
  errno = *outcome;
  return fail_errno(filtered ? "a seccomp filter refuses process_vm_readv or process_vm_writev"
                             : "the kernel refuses process_vm_readv or process_vm_writev");
}

}  // namespace farwire::host
