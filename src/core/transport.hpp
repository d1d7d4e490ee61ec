#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/error.hpp"
#include "core/work_request.hpp"
#include "host/memory_map.hpp"
#include "host/slot.hpp"
#include "memory/shared_files.hpp"

namespace farwire::core {

class Connection;
class QueuePair;

// A way of reaching other QPs. The device asks each of its transports in turn whether it reaches a
// destination. Calls come with the engine lock held, unless they say otherwise.
class Transport {
 public:
  enum class Sent {
    yes,
    lost,        // Nothing is there, or it cannot keep up.
    not_yet,     // Try again soon, with the engine lock held.
    bad_buffer,  // A local key is no longer valid.
  };

  virtual ~Transport() = default;

  // Before the process's first QP. It may be called again after a failure.
  virtual Result<> start(const host::Slot& slot) = 0;

  // Needs no lock.
  virtual bool reaches(const Destination& destination) const = 0;
  // For an RC or UC QP that is entering RTR and has its new attributes.
  virtual Result<std::unique_ptr<Connection>> connect(QueuePair& qp,
                                                      const Destination& destination) = 0;
  // A UD QP is entering RTR, and anybody may send to it.
  virtual void expect_datagrams() {}
  // With the QP's lock held, and the engine lock only if `engine_locked`.
  virtual Sent send_datagram(QueuePair& qp, SendRequest& request, bool engine_locked) = 0;

  // Multicast, which every transport carries as far as it reaches. Joining twice is as joining
  // once, and leaving needs no join before it.
  virtual Result<> join_group(const host::IpAddress& /*group*/, unsigned /*interface_index*/) {
    return {};
  }
  virtual void leave_group(const host::IpAddress& /*group*/) noexcept {}
  // Whether some sender may not have heard of a join yet.
  virtual bool is_joining() const { return false; }
  // With the QP's lock held too. After `not_yet` all transports are called again, so only the first
  // may say that; it can keep its place in `ticket.first`, which starts at 0.
  virtual Sent send_to_group(QueuePair& /*qp*/, SendRequest& /*request*/) { return Sent::lost; }

  // The rest is for a transport whose peers touch memory themselves. On the others every byte is
  // placed under the engine lock, which whoever ends a region or a QP takes too.

  // Without the engine lock: before the region's key is published, and after its fence.
  virtual void add_region(const RegionRecord& /*region*/,
                          std::span<const host::MemoryArea> /*areas*/,
                          const std::optional<memory::SharedRange>& /*shared*/) {}
  virtual void remove_region(const RegionRecord& /*region*/) noexcept {}
  // After a key was revoked, or a QP has stopped. They cancel what they can, and name what may
  // still touch memory, or give "" once nothing can.
  virtual std::string fence_region(uint32_t /*key*/) { return {}; }
  virtual std::string fence_qp(uint32_t /*number*/) { return {}; }
};

}  // namespace farwire::core
