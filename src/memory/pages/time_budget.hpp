#pragma once

#include <algorithm>

#include "util/time.hpp"

namespace farwire::memory {

// Holds work that turns out to be useless to 2% of the time that passes, after a first 3 ms of it.
class TimeBudget {
 public:
  bool allows(Instant now) const { return now >= resume_; }
  void charge(Instant now, Duration wasted) {
    resume_ = std::max(resume_, now - allowance * pause_factor) + wasted * pause_factor;
  }

 private:
  static constexpr int pause_factor = 50;
  static constexpr Duration allowance = 3ms;

  Instant resume_ = Instant::min();
};

}  // namespace farwire::memory
