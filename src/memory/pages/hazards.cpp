#include "memory/pages/hazards.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "memory/proc_files.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;

// The size of glibc's struct pthread, which it publishes for debuggers. A guess on the high side
// would take in the mapping that follows each stack.
uintptr_t control_block_size() {
  static const auto* known =
      static_cast<const uint32_t*>(dlsym(RTLD_DEFAULT, "_thread_db_sizeof_pthread"));
  return known != nullptr ? *known : 2560;
}

// Thread 0 is the caller. The result is 0 for a thread that is only just starting.
std::optional<uintptr_t> robust_list_of(pid_t thread) {
  uintptr_t head = 0;
  size_t head_size = 0;
  if (syscall(SYS_get_robust_list, thread, &head, &head_size) != 0) return std::nullopt;
  return head;
}

// As far as the main stack can grow. Its name in the map does not do, since mprotect and madvise
// split off parts that have none.
AddressRange main_stack() {
  constexpr rlim_t most = rlim_t{1} << 30;
  rlimit limit{most, most};
  getrlimit(RLIMIT_STACK, &limit);
  const uintptr_t top = getauxval(AT_RANDOM);  // Those bytes lie above the first frame.
  return {top - std::min({limit.rlim_cur, most, top}), top};
}

AddressRange signal_stack() {
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) != 0) return {};
  const auto begin = reinterpret_cast<uintptr_t>(stack.ss_sp);
  return {begin, begin + stack.ss_size};
}

// glibc keeps a thread's control block at the top of its stack, and tells the kernel of a list
// head in that block. Unlike the stack pointer, this can be had while the thread runs.
bool may_hold_stack_of(pid_t thread, AddressRange range, int map) {
  const auto head = robust_list_of(thread);
  if (!head) return errno != ESRCH;
  const uintptr_t own_head = robust_list_of(0).value_or(0);
  const uintptr_t offset_in_block = own_head != 0 ? own_head - pthread_self() : 0;
  if (*head == 0 || *head - offset_in_block + control_block_size() <= range.begin) return false;
  host::AreaReader reader(map, {*head, *head + 1});
  const auto area = reader.next();
  return area ? area->range.begin < range.end : reader.error() != 0;
}

}  // namespace

bool caller_runs_on(AddressRange range) {
  constexpr uintptr_t frames_nearby = uintptr_t{16} * 1024;  // Of our callers and their callees.
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto error_number = reinterpret_cast<uintptr_t>(&errno);
  const uintptr_t control_block = pthread_self();
  return range.overlaps({frame - frames_nearby, frame + frames_nearby}) ||
         range.overlaps(
             {std::min(error_number, control_block - control_block_size()),
              std::max(error_number + sizeof(int), control_block + control_block_size())});
}

bool may_hold_a_stack(AddressRange range, int map) {
  if (caller_runs_on(range) || range.overlaps(main_stack()) || range.overlaps(signal_stack())) {
    return true;
  }
  const auto threads = numbered_entries("/proc/self/task");
  if (!threads) return true;
  const pid_t first = getpid();  // Its control block is not on its stack.
  return std::ranges::any_of(*threads, [&](pid_t thread) {
    return thread != first && may_hold_stack_of(thread, range, map);
  });
}

}  // namespace farwire::memory
