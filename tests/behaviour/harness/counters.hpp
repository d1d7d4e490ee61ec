#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>

namespace behaviour {

// One of a process's numbers in `farwire stat --json`, such as "/errors/rnr".
// BEHAVIOUR_LAUNCHER names the farwire command.
uint64_t counter(const std::string& path, pid_t pid = getpid());
// A shared-memory count summed over the tiers, such as "write/bytes".
uint64_t shm_counter(const std::string& path);
// The same count for the wire that joins the two ends of a test.
uint64_t wire_counter(const std::string& path);

}  // namespace behaviour
