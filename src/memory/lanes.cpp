#include "memory/lanes.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "host/text_file.hpp"
#include "util/mutex.hpp"

namespace farwire::memory {
namespace {

struct Peers {
  Mutex lock;
  PeerLanes* first = nullptr;
};
constinit Peers peers;

using ShortText = std::array<char, 96>;

// The start of a file under /proc/PID/task/TID. Empty if it cannot be read.
std::string_view read_thread_file(pid_t process, pid_t thread, const char* name, ShortText& text) {
  *fmt::format_to(text.data(), "/proc/{}/task/{}/{}", process, thread, name) = '\0';
  return host::read_start_of(text.data(), text);
}

// A thread stops, freezes or runs a signal handler only between system calls. Within a
// cross-memory call it runs, or sleeps for a page.
bool may_be_in_call(pid_t process, pid_t thread) {
  ShortText text;
  const std::string_view status = read_thread_file(process, thread, "stat", text);
  const size_t name_end = status.rfind(") ");
  if (name_end == std::string_view::npos || name_end + 2 >= status.size()) {
    return syscall(SYS_tgkill, process, thread, 0) == 0 || errno != ESRCH;
  }
  const auto sleeps_in = [&](std::string_view function) {
    return read_thread_file(process, thread, "wchan", text).find(function) != std::string::npos;
  };
  switch (status[name_end + 2]) {
    case 'R': return true;
    case 'D': return !sleeps_in("refrigerator");  // The freezer of cgroup v1.
    case 'S': return sleeps_in("handle_userfault");
    default: return false;
  }
}

}  // namespace

PeerLanes::PeerLanes(std::span<Lane> lanes, pid_t peer) : lanes_(lanes), peer_(peer) {
  const Lock lock(peers.lock);
  next_ = std::exchange(peers.first, this);
}

PeerLanes::~PeerLanes() {
  const Lock lock(peers.lock);
  PeerLanes** place = &peers.first;
  while (*place != this) place = &(*place)->next_;
  *place = next_;
}

bool PeerLanes::can_supervise(pid_t peer) {
  if (peer == 0 || !host::is_proc_ours()) return false;
  // A peer in a namespace below ours has a second id there, and gives us its threads' ids of that.
  const auto status = host::read_text_file(fmt::format("/proc/{}/status", peer));
  return status && status->find(fmt::format("NSpid:\t{}\t", peer)) == std::string::npos;
}

void PeerLanes::cancel(MarkPattern pattern) const {
  for (Lane& lane : lanes_) {
    if (pattern.matches(lane.mark.load())) lane.first_length().fetch_or(Lane::cancelled);
  }
}

bool PeerLanes::has_call_in_kernel(MarkPattern pattern) const {
  return std::ranges::any_of(lanes_, [&](Lane& lane) {
    return pattern.matches(lane.mark.load()) && lane.first_length().load() > Lane::cancelled &&
           may_be_in_call(peer_, lane.thread.load());
  });
}

bool PeerLanes::has_running_thread(MarkPattern pattern) const {
  return std::ranges::any_of(lanes_, [&](const Lane& lane) {
    const pid_t thread = lane.thread.load();
    return pattern.matches(lane.mark.load()) && thread != 0 && may_be_in_call(peer_, thread);
  });
}

void PeerLanes::interrupt_all() {
  constexpr MarkPattern any{0, 0};
  std::unique_lock lock(peers.lock);
  for (const PeerLanes* peer = peers.first; peer != nullptr; peer = peer->next_) peer->cancel(any);
  for (const PeerLanes* peer = peers.first; peer != nullptr;) {
    if (!peer->has_call_in_kernel(any)) {
      peer = peer->next_;
      continue;
    }
    lock.unlock();
    nap();
    lock.lock();
    peer = peers.first;
  }
}

void PeerLanes::reset_after_fork() { std::construct_at(&peers); }

}  // namespace farwire::memory
