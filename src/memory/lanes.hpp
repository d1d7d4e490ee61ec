#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "memory/access_guard.hpp"
#include "util/mapping.hpp"

namespace farwire::memory {

// Shows the owner of some memory, in memory that both share, that a thread of a peer is using it.
// The peer marks a lane and then checks the key; the owner revokes the key and then looks here.
//
// The lane also holds the remote vector of the peer's process_vm_writev or process_vm_readv. By
// making its length negative the owner cancels a call that has yet to enter the kernel, so it need
// not wait for a peer that is stopped.
struct alignas(cache_line) Lane {
  static constexpr uint64_t cancelled = uint64_t{1} << 63;

  std::atomic<uint64_t> mark;  // 0 is free.
  std::atomic<pid_t> thread;   // That used it last.
  std::array<iovec, 2> remote;

  // Above 0 from just before a call until just after it. Both processes change it.
  std::atomic_ref<size_t> first_length() { return std::atomic_ref(remote[0].iov_len); }

  // The rest is for the peer. After a cancellation it touches nothing more until it has marked a
  // lane and checked again. That may succeed, since an earlier use of the lane may have been meant.
  bool is_cancelled() { return (first_length().load() & cancelled) != 0; }
  void clear_cancellation() { first_length().store(0); }
  // For one or two vectors, none of them empty. False after a cancellation.
  bool begin_call(std::span<const iovec> vectors) {
    thread.store(AccessGuard::thread_id(), std::memory_order_relaxed);
    remote[0].iov_base = vectors.front().iov_base;
    remote[1] = vectors.back();
    size_t idle = 0;
    return first_length().compare_exchange_strong(idle, vectors.front().iov_len);
  }
  // Says whether it was cancelled, in time or not.
  bool end_call() { return (first_length().fetch_and(cancelled) & cancelled) != 0; }
};

// Which of a peer's operations the owner means: those whose mark has these bits.
struct MarkPattern {
  uint64_t mask;
  uint64_t bits;

  bool matches(uint64_t mark) const { return mark != 0 && (mark & mask) == bits; }
};

// The owner's view of one peer's lanes. While it exists, changes to mappings wait for that peer.
class PeerLanes {
 public:
  PeerLanes(std::span<Lane> lanes, pid_t peer);
  ~PeerLanes();
  PeerLanes(const PeerLanes&) = delete;
  PeerLanes& operator=(const PeerLanes&) = delete;

  // Whether we can tell a stopped peer from one that is in the kernel. No other may copy.
  static bool can_supervise(pid_t peer);

  // First see to it that the peer's checks fail from now on.
  void cancel(MarkPattern pattern) const;
  // Whether a cancelled call may have entered the kernel in time, and still be copying.
  bool has_call_in_kernel(MarkPattern pattern) const;
  // The same for any cancelled access, of a peer that restarts those to mapped pages.
  bool has_running_thread(MarkPattern pattern) const;

  // Cancels every peer's calls and waits for those in the kernel. It allocates nothing.
  static void interrupt_all();
  static void reset_after_fork();

 private:
  std::span<Lane> lanes_;
  pid_t peer_;
  PeerLanes* next_;
};

}  // namespace farwire::memory
