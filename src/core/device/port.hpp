#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <bit>
#include <bitset>
#include <functional>
#include <memory>

#include "host/port_identity.hpp"
#include "util/mutex.hpp"

namespace farwire::core {

inline ibv_gid to_gid(const host::IpAddress& ip) { return std::bit_cast<ibv_gid>(ip.bytes); }
inline host::IpAddress from_gid(const ibv_gid& gid) {
  return {std::bit_cast<decltype(host::IpAddress::bytes)>(gid)};
}

// IBV_MTU_256 is 1, and each step doubles.
inline ibv_mtu mtu_of(unsigned bytes) { return static_cast<ibv_mtu>(std::bit_width(bytes / 256)); }

// A device's link: its state, LID, GIDs and MTU, which follow an interface. Any thread may use it
// under any lock.
class Port {
 public:
  using Raise = std::function<void(ibv_event_type)>;

  Port(host::PortIdentity identity, Raise raise);

  // As it is now. The copy does not change.
  std::shared_ptr<const host::PortIdentity> identity() const;
  unsigned device_index() const { return first_.device_index; }
  uint64_t guid() const { return first_.guid; }
  bool is_ethernet() const { return first_.is_ethernet; }
  uint16_t lid() const { return lid_.load(std::memory_order_relaxed); }
  unsigned mtu_bytes() const { return mtu_.load(std::memory_order_relaxed); }
  ibv_mtu mtu() const { return mtu_of(mtu_bytes()); }
  bool is_up() const { return is_up_; }
  // Local peers may go on using the LID that they were told before the host's address changed.
  bool answers_to(uint16_t peer_lid) const {
    return peer_lid == lid() || (first_.stays_active && peer_lid == first_.lid);
  }

  // These raise the events that an adapter would.
  void follow(const Settings& settings, const host::Network& network);
  enum class DownBy : uint8_t { fault_option, fabric };
  void force_down(DownBy cause, bool is_down);

  // For the handlers of fork, since a child may query a port that it has inherited.
  Mutex& mutex() const { return lock_; }

 private:
  void update_state() REQUIRES(lock_);

  const host::PortIdentity first_;
  const Raise raise_;
  mutable Mutex lock_;
  std::shared_ptr<const host::PortIdentity> identity_ GUARDED_BY(lock_);
  std::bitset<2> forced_down_ GUARDED_BY(lock_);  // By DownBy.
  std::atomic<uint16_t> lid_;
  std::atomic<unsigned> mtu_;
  std::atomic<bool> is_up_;
};

}  // namespace farwire::core
