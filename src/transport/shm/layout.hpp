#pragma once

#include <array>
#include <atomic>
#include <compare>
#include <cstdint>

#include "core/device/limits.hpp"
#include "core/mr/keys.hpp"
#include "host/ip_address.hpp"
#include "host/liveness.hpp"
#include "memory/lanes.hpp"
#include "util/ring.hpp"
#include "worker/worker.hpp"

// Everything that two processes share, apart from their key tables. Each field has one writer
// unless it says otherwise, and none is a lock.
namespace farwire::shm {

// Raise it with any change to this file, message.hpp, notice.hpp, util/ring.hpp, the key table or
// memory::Lane.
inline constexpr uint32_t layout_version = 6;

// Tells one connection of a QP number from the next. Never 0.
enum class Epoch : uint16_t {};

// What the peer of a connected QP needs to know in order to act without its owner.
struct QpRecord {
  static constexpr uint32_t open_bit = 1U << 16;
  static constexpr uint32_t open_in(Epoch epoch) { return open_bit | static_cast<uint16_t>(epoch); }

  // Without the alignment, Clang would store these through libatomic.
  struct alignas(8) Credits {
    uint32_t posted;    // Receives posted since RTR, with those that were waiting then.
    uint32_t shortest;  // No waiting receive is shorter.
  };
  struct alignas(8) Executed {
    uint32_t messages;  // The sequence number that is expected next.
    uint32_t receives;  // Receives that they have used up.
  };

  // Settles who carries out a revocable message. The owner sets `end` past it before executing it,
  // and the peer takes back all that it has sent by raising `generation`. Both use
  // compare-and-swap.
  struct alignas(8) Claim {
    Epoch epoch;
    uint16_t generation;
    uint32_t end;
  };

  // The epoch, and open_bit while the QP takes requests. It is set after the rest of this line.
  alignas(cache_line) std::atomic<uint32_t> status;
  std::atomic<uint32_t> access;
  std::atomic<uint8_t> rnr_timer;
  bool reliable;
  bool shares_receives;
  uint8_t path_mtu;
  core::DomainId domain;
  uint32_t peer_qp;
  uint32_t first_psn;

  // These change with every message, and the peer seldom has to look.
  alignas(cache_line) std::atomic<Credits> credits;
  // `shortest` holds while KeyView::withdrawals() is this. It is written after `credits`.
  std::atomic<uint32_t> withdrawals;
  alignas(cache_line) std::atomic<Executed> executed;
  std::atomic<Claim> claim;
};

// A run of pages in a file or a System V segment that peers can map.
struct FileRange {
  static constexpr uint32_t arena = 0;

  uint32_t file;  // The arena, or a number that is never used twice.
  uint32_t writable;
  uint64_t offset;
  uint64_t size;

  auto operator<=>(const FileRange&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The mappable part of a region. It is written before the region's key, and empty if there is none.
struct WindowRecord {
  uint64_t address;
  FileRange pages;

  bool covers(uint64_t begin, uint64_t size) const {
    return begin >= address && begin + size <= address + pages.size;
  }
};

// What a process shows to all of its peers.
struct Presence {
  struct alignas(8) Alertness {
    uint32_t rest_count;  // Lets a peer wake the thread once for each time that it rests.
    Attention attention;
    std::array<uint8_t, 3> padding;
  };

  static constexpr size_t bucket_count = 509;
  static size_t bucket_of(const host::IpAddress& group) {
    size_t remainder = 0;
    for (const uint8_t byte : group.bytes) remainder = (remainder << 8 | byte) % bucket_count;
    return remainder;
  }

  alignas(2 * cache_line) host::Liveness life;
  uint64_t nonce;
  std::atomic<Alertness> alertness;
  // Any peer sets the bit of its link here, after a message that nobody was watching for.
  alignas(2 * cache_line) std::atomic<uint64_t> bell;
  // Set during a long copy, so that peers do not take the silence for neglect.
  alignas(2 * cache_line) std::atomic<bool> busy;
  // How many multicast groups of each bucket the process is in.
  alignas(2 * cache_line) std::array<std::atomic<uint16_t>, bucket_count> groups;

  std::array<QpRecord, core::limits::queue_pairs> qps;      // By host::within_slot().
  std::array<WindowRecord, core::limits::regions> windows;  // By RegionRecord::index.
};

// What belongs to one of the two ends of a link.
struct LinkEnd {
  static constexpr size_t lane_count = 8;

  // Half of a copy that this end has offered. See SplitCopy.
  struct alignas(8) Offer {
    enum class Stage : uint32_t { withdrawn, open, claimed, done, failed };

    uint32_t serial;
    Stage stage;
  };

  alignas(2 * cache_line) std::atomic<bool> watching;  // Whether polls look at `inbox`.
  std::atomic<uint8_t> bell_bit;
  std::atomic<bool> is_attached;  // Whether this end has taken the other's greeting.
  std::atomic<bool> restarts;     // Whether its accesses to mapped pages can be cancelled.
  std::atomic<bool> maps;         // Whether this end can map the other's arena...
  std::atomic<bool> copies;       // ...and call process_vm_readv on it.
  // A thread of this end marks a lane while it touches the other end's memory. The mark holds the
  // QP number above the key, both of them the other end's.
  alignas(2 * cache_line) std::array<memory::Lane, lane_count> lanes;
  alignas(2 * cache_line) std::atomic<Offer> offer;  // Both ends change it.
  RingStorage inbox;
};

struct LinkMemory {
  LinkEnd caller;
  LinkEnd callee;
};

static_assert(std::atomic<QpRecord::Credits>::is_always_lock_free &&
              std::atomic<Presence::Alertness>::is_always_lock_free);

}  // namespace farwire::shm
