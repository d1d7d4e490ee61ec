// Random programs and faults on a cluster, checked against docs/consistency.md.
#pragma once

#include <cstdint>

namespace simulation {

// What a run got done, so that a test can tell that it was not idle.
struct Tally {
  uint64_t writes = 0, flushes = 0, handovers = 0, notifications = 0, tenures = 0, replaced = 0,
           lost_holders = 0, rejoins = 0;
};

// A planted fault.
enum class Bug { none, older_side_wipes };

// Throws std::logic_error if a promise is broken.
void run_workload(unsigned seed, Tally& tally, Bug bug = Bug::none);

}  // namespace simulation
