#pragma once

#include <cerrno>
#include <thread>

#include "base/time.hpp"

namespace farwire::roce {

inline constexpr Duration pause_between_tries = 2ms;

// Repeats `attempt` for a moment while it fails with EADDRINUSE. A process that dies lets go of its
// names and ports one by one, so its heir may find one free and the next still taken.
template <class Attempt>
auto outwait_the_dying(Attempt attempt) {
  constexpr int most_tries = 100;
  for (int tries = 1;; ++tries) {
    auto result = attempt();
    if (result || result.error().code != EADDRINUSE || tries == most_tries) return result;
    std::this_thread::sleep_for(pause_between_tries);
  }
}

}  // namespace farwire::roce
