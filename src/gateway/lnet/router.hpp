#pragma once

#include "gateway/lnet/node.hpp"

namespace farwire::lnet {

struct RouterSettings {
  NodeSettings node;
  size_t buffer_bytes = size_t{256} << 20;
  size_t share_bytes = size_t{16} << 20;
  std::string counter_file{};
};

// Routes until SIGTERM or SIGINT. SIGUSR1 logs the counters. Call it before any other thread
// starts. It throws if it cannot begin.
void run_router(const RouterSettings& settings, gateway::Log::Sink sink);

}  // namespace farwire::lnet
