#pragma once

#include <sched.h>

#include "transport/shm/layout.hpp"

namespace farwire::shm {

// Marks a lane for as long as it lives. Check the peer's QP and key after making one.
class LaneHold {
 public:
  LaneHold(LinkEnd& ours, uint32_t qp_number, uint32_t key)
      : lane_(&ours.lanes[qp_number % LinkEnd::lane_count]) {
    const uint64_t mark = uint64_t{qp_number} << 32 | key;
    uint64_t free = 0;
    if (!lane_->mark.compare_exchange_strong(free, mark)) [[unlikely]] {
      lane_ = &find_free_lane(ours, mark);
    }
  }
  ~LaneHold() { lane_->mark.store(0, std::memory_order_release); }
  LaneHold(const LaneHold&) = delete;
  LaneHold& operator=(const LaneHold&) = delete;

  memory::Lane& lane() const { return *lane_; }

  static memory::MarkPattern of_key(uint32_t key) { return {UINT32_MAX, key}; }
  static memory::MarkPattern of_qp(uint32_t number) {
    return {uint64_t{UINT32_MAX} << 32, uint64_t{number} << 32};
  }
  static uint32_t key_in(uint64_t mark) { return static_cast<uint32_t>(mark); }

 private:
  [[gnu::noinline]] static memory::Lane& find_free_lane(LinkEnd& ours, uint64_t mark) {
    for (;; sched_yield()) {
      for (memory::Lane& lane : ours.lanes) {
        uint64_t free = 0;
        if (lane.mark.compare_exchange_strong(free, mark)) return lane;
      }
    }
  }

  memory::Lane* lane_;
};

}  // namespace farwire::shm
