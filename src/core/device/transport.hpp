#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/qp/work_request.hpp"
#include "host/memory_map.hpp"
#include "host/slot.hpp"
#include "memory/shared_files.hpp"
#include "util/error.hpp"
#include "worker/worker.hpp"

// What a wire gives the core. Calls come with the worker's lock held, unless they say otherwise.
// Those that give a Result may give not_yet(), and are then made again.
namespace farwire::core {

class Connection;
class QueuePair;

// A way of reaching other QPs. The device asks each of its transports in turn.
class Transport {
 public:
  virtual ~Transport() = default;

  // Before the device's first QP. It may be called again after a failure.
  virtual Result<> start(host::Slot& /*slot*/) REQUIRES(worker_lock) { return {}; }
  // Needs no lock.
  virtual bool reaches(const Destination& destination) const = 0;
  // Whether the local device with this slot has already chosen this transport to talk to ours. Both
  // ends must keep to that, even if one has dropped root since.
  virtual bool is_linked_to(host::SlotNumber /*slot*/) REQUIRES(worker_lock) { return false; }
  // For an RC or UC QP that is entering RTR and has its new attributes. EACCES leaves a peer of
  // another user to the next transport.
  virtual Result<std::unique_ptr<Connection>> connect(QueuePair& qp, const Destination& destination)
      REQUIRES(worker_lock) = 0;
};

// Of a transport that carries UD and multicast.
class DatagramService {
 public:
  enum class Sent {
    yes,
    lost,          // Nothing is there, or it cannot keep up.
    not_yet,       // Try again soon, with the worker's lock held.
    out_of_reach,  // Try the next service.
    bad_buffer,    // A local key is no longer valid.
  };

  virtual ~DatagramService() = default;

  // A UD QP is entering RTR, and anybody may send to it.
  virtual Result<> expect_datagrams() REQUIRES(worker_lock) { return {}; }
  // With the QP's lock held, and the worker's only if `has_worker_lock`.
  virtual Sent send_datagram(QueuePair& qp, SendRequest& request, bool has_worker_lock) = 0;

  // Every service carries multicast as far as it reaches. Joining twice is as joining once, and
  // leaving needs no join before it.
  virtual Result<> join_group(const host::IpAddress& group, unsigned interface_index)
      REQUIRES(worker_lock) = 0;
  virtual void leave_group(const host::IpAddress& group) noexcept REQUIRES(worker_lock) = 0;
  // Whether some sender may not have heard of a join yet.
  virtual bool is_joining() const REQUIRES(worker_lock) { return false; }
  // With the QP's lock held too. After `not_yet` all services are called again, so only the first
  // may say that; it can keep its place in `ticket.first`, which starts at 0.
  virtual Sent send_to_group(QueuePair& qp, SendRequest& request) REQUIRES(worker_lock) = 0;
};

// Of a transport whose peers touch memory themselves. On the others every byte is placed under the
// worker's lock, which whoever ends a region or a QP takes too.
class PeerAccess {
 public:
  virtual ~PeerAccess() = default;

  // Without the worker's lock: before the region's key is published, and after its fence.
  virtual void add_region(const RegionRecord& region, std::span<const host::MemoryArea> areas,
                          const std::optional<memory::SharedRange>& shared) = 0;
  virtual void remove_region(const RegionRecord& region) noexcept = 0;

  // After a key was revoked, or a QP has stopped. They cancel what they can, and name what may
  // still touch memory, or give "" once nothing can.
  virtual std::string fence_region(uint32_t key) REQUIRES(worker_lock) = 0;
  virtual std::string fence_qp(uint32_t number) REQUIRES(worker_lock) = 0;
};

}  // namespace farwire::core
