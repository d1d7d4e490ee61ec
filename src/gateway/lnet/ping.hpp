#pragma once

#include "gateway/lnet/node.hpp"

namespace farwire::lnet {

struct PingResult {
  PingData data;
  Duration round_trip;  // Once connected.
};

// Asks a neighbour for its interfaces. Only the ports of `settings` count. It throws the cause of a
// failure.
PingResult ping(Nid neighbour, NodeSettings settings, Duration patience);

}  // namespace farwire::lnet
