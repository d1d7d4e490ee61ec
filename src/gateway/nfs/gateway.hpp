#pragma once

#include "gateway/common/log.hpp"
#include "gateway/nfs/settings.hpp"

namespace farwire::nfs {

// Serves each client on a thread of its own, until SIGTERM or SIGINT. SIGUSR1 logs the counters.
// Call it before any other thread starts. It throws if it cannot begin.
void run_gateway(const Settings& settings, Log::Sink sink);

}  // namespace farwire::nfs
