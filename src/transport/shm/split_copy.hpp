#pragma once

#include <atomic>

#include "transport/shm/message.hpp"
#include "transport/shm/peer_memory.hpp"
#include "worker/sharing_policy.hpp"

namespace farwire::shm {

class Link;

// Has both ends of a link make a long cross-memory copy. The end that would have made it alone
// offers the second half, and copies the first. Whoever then wins LinkEnd::offer copies the second.
// The last bytes always come from the first end, after all others.
//
// That end holds its lane and its guard throughout, and they stand for the helper's half too. It
// waits for a helper only as an owner waits for a lane: it cancels, and outlasts a running call.
class SplitCopy {
 public:
  SplitCopy(Link& link, const Settings& settings)
      : link_(link), choice_(settings.polling, settings.seed) {}

  // As PeerMemory::write() and read(), under an AccessGuard.
  PeerMemory::Moved move(memory::Lane& lane, PeerMemory::Direction direction, const View& view,
                         uint64_t address, std::byte* local, size_t size);

  // The other end's part. False if it can be of no use.
  bool help(const HalfCopy& half, const core::KeyView& keys) REQUIRES(worker_lock);

 private:
  PeerMemory::Moved split(memory::Lane& lane, PeerMemory::Direction direction, uint64_t address,
                          std::byte* local, size_t size);
  bool settle(uint32_t serial, Instant deadline);
  bool may_touch(const HalfCopy& half, const core::KeyView& keys) const;

  Link& link_;
  std::atomic<bool> is_in_use_{false};  // By one thread at a time, which has the rest to itself.
  uint32_t serial_ = 0;
  SplitChoice choice_;
};

}  // namespace farwire::shm
