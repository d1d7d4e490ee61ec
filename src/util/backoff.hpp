#pragma once

#include <algorithm>

#include "util/time.hpp"

namespace farwire {

// Paces the looks at something that gives no signal: the longer the wait, the rarer the looks.
class Backoff {
 public:
  // Starts the wait if it has not begun.
  Duration waited(Instant now) {
    since_ = std::min(since_, now);
    return now - since_;
  }
  Instant next_look(Instant now) { return now + std::clamp<Duration>(waited(now) / 2, 1us, 20ms); }
  bool is_waiting() const { return since_ != never; }
  void reset() { since_ = never; }

 private:
  Instant since_ = never;
};

}  // namespace farwire
