#include "worker/thread_place.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/log.hpp"

namespace farwire {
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

}  // namespace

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
  ask_for_prompt_wakeups();
}

}  // namespace farwire
