#include "abi/hook_calls.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "memory/locking.hpp"
#include "runtime/process.hpp"

void farwire_before_exit() { farwire::process::before_exit(); }

void farwire_before_exec() { farwire::process::before_exec(); }

int farwire_first_own_descriptor(unsigned first, unsigned last) {
  const int found = farwire::Descriptor::first_hidden(first, last);
  return found >= 0 && farwire::process::has_runtime() ? found : -1;
}

int farwire_lock_all_memory(int flags) {
  if (!farwire::process::has_runtime()) return static_cast<int>(syscall(SYS_mlockall, flags));
  return farwire::memory::lock_programs_memory(flags);
}
