#pragma once

#include <chrono>

namespace farwire {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

inline constexpr Instant never = Instant::max();

}  // namespace farwire
