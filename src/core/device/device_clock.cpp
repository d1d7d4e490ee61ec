#include "core/device/device_clock.hpp"

#include <algorithm>
#include <chrono>

namespace farwire::core::device_clock {

uint64_t WallClock::time_at(uint64_t system_time, uint64_t ticks) {
  const auto half = static_cast<int64_t>(ticks / 2);
  const int64_t wanted = static_cast<int64_t>(system_time) - half;
  int64_t lead = lead_.load(std::memory_order_relaxed);
  while (lead < wanted && !lead_.compare_exchange_weak(lead, wanted, std::memory_order_relaxed)) {
  }
  return std::max(lead, wanted) + half;
}

uint64_t wall_time() {
  static constinit WallClock clock;
  // In this order, a thread that is interrupted between the two gives no time in the future.
  const uint64_t system_time = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  return clock.time_at(system_time, now());
}

}  // namespace farwire::core::device_clock
