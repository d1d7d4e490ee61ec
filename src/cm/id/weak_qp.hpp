#pragma once

#include "core/qp/queue_pair.hpp"

namespace farwire::cm {

// A QP that the program may have destroyed. A later one can have its number and its address.
class WeakQp {
 public:
  WeakQp() = default;
  explicit WeakQp(const core::QueuePair* qp)
      : number_(qp != nullptr ? qp->qp_num : 0),
        serial_(qp != nullptr ? qp->serial() : core::QpSerial{}) {}

  uint32_t number() const { return number_; }
  // Null once it has gone. It stays while the lock of the device's worker is held.
  core::QueuePair* find(core::Device& device) const REQUIRES(worker_lock) {
    core::QueuePair* found = device.find_qp(number_);
    return found != nullptr && found->serial() == serial_ ? found : nullptr;
  }

 private:
  uint32_t number_ = 0;
  core::QpSerial serial_{};
};

}  // namespace farwire::cm
