#pragma once

#include <atomic>
#include <cstdint>

#include "util/time.hpp"

// The clock of completion timestamps. It counts the nanoseconds of CLOCK_MONOTONIC.
namespace farwire::core::device_clock {

inline constexpr uint64_t kilohertz = 1'000'000;

inline uint64_t now() { return Clock::now().time_since_epoch() / 1ns; }

// The system's time, except that it never goes back. Once the system's clock has been set back,
// this one runs at half speed until the two agree. For any thread.
class WallClock {
 public:
  uint64_t time_at(uint64_t system_time, uint64_t ticks);

 private:
  // The furthest that the system's time has been ahead of a clock that runs at half speed.
  std::atomic<int64_t> lead_{INT64_MIN};
};

// The process's WallClock now, in nanoseconds since 1970.
uint64_t wall_time();

}  // namespace farwire::core::device_clock
